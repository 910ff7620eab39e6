"""Runs FlashInfer's decode attention, checks it against PyTorch's, and prints the output."""

import json

import flashinfer
import torch

torch.manual_seed(0)
query = torch.randn(8, 64, dtype=torch.float16, device="cuda")
keys, values = torch.randn(2, 128, 8, 64, dtype=torch.float16, device="cuda")
output = flashinfer.single_decode_with_kv_cache(query, keys, values)

weights = torch.einsum("hd,nhd->hn", query.float(), keys.float()).div(64**0.5).softmax(-1)
expected = torch.einsum("hn,nhd->hd", weights, values.float())
torch.testing.assert_close(output.float(), expected, atol=1e-2, rtol=1e-2)
print(json.dumps(output.tolist()))
