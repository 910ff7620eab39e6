import codecs

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from kcache_remote import SettingError
from kcache_remote._config.key_files import read_public_keys, read_signing_key
from kcache_remote._format.signing import SigningKey

KEY = ed25519.Ed25519PrivateKey.generate()
PUBLIC = SigningKey(KEY).public
OTHER_ALGORITHM = ec.generate_private_key(ec.SECP256R1())


def private(key=KEY, form=PrivateFormat.PKCS8, encryption=None):
    return key.private_bytes(Encoding.PEM, form, encryption or NoEncryption()).decode()


PRIVATE_FORMS = {"pem": private(), "openssh": private(form=PrivateFormat.OpenSSH)}
PUBLIC_FORMS = {
    "pem": KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode(),
    "openssh": f"{PUBLIC.openssh} ci@example\n",
}
SAVED = {
    "as it is": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "no last newline": lambda text: text.rstrip().encode(),
    "indented after a comment": lambda text: ("# ours\n  " + text.replace("\n", "\n  ")).encode(),
}
PASTED = {
    "as it is": lambda text: text,
    "on one line": lambda text: text.replace("\n", " "),
    "escaped": lambda text: text.replace("\n", "\\n"),
}


@pytest.mark.parametrize("form", ["pem", "openssh"])
@pytest.mark.parametrize("way", SAVED)
def test_key_files_as_people_save_them(tmp_path, form, way):
    (tmp_path / "key").write_bytes(SAVED[way](PRIVATE_FORMS[form]))
    (tmp_path / "key.pub").write_bytes(SAVED[way](PUBLIC_FORMS[form]))
    assert read_signing_key(str(tmp_path / "key")).public == PUBLIC
    assert read_public_keys(str(tmp_path / "key.pub")) == [PUBLIC]


@pytest.mark.parametrize("form", ["pem", "openssh"])
@pytest.mark.parametrize("way", PASTED)
def test_keys_as_people_paste_them(form, way):
    assert read_signing_key(PASTED[way](PRIVATE_FORMS[form])).public == PUBLIC
    assert read_public_keys(PASTED[way](PUBLIC_FORMS[form])) == [PUBLIC]


def test_a_file_may_list_several_keys_and_a_commented_one_is_not_trusted(tmp_path):
    other, retired = SigningKey().public, SigningKey().public
    (tmp_path / "keys").write_text(f"{PUBLIC.openssh}\n# {retired.openssh}\n{other.openssh}\n")
    assert read_public_keys(str(tmp_path / "keys")) == [PUBLIC, other]


@pytest.mark.parametrize(
    ("read", "text", "words"),
    [
        (read_signing_key, PUBLIC.openssh, "is a public key"),
        (read_signing_key, private(OTHER_ALGORITHM), "not an Ed25519 key"),
        (read_signing_key, private(encryption=BestAvailableEncryption(b"x")), "has a passphrase"),
        (read_signing_key, private()[:-30], "holds no whole"),
        (read_signing_key, private().replace("MC4C", "MC"), "is damaged"),
        (read_signing_key, private().splitlines()[1], r"cannot read \*\*\*"),
        (read_public_keys, private(), "readers must not hold"),
        (read_public_keys, PUBLIC.openssh[:-9], "is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_wrong_key_is_explained_and_never_shown(read, text, words):
    with pytest.raises(SettingError, match=words) as error:
        read(text)
    assert private().splitlines()[1] not in str(error.value)


@pytest.mark.parametrize(
    "arn",
    ["arn:aws:secretsmanager:us-east-1:secret:key", "arn:aws:kms:us-east-1:111122223333:key/1"],
)
def test_an_arn_that_is_not_a_secrets_is_refused_at_once(arn):
    with pytest.raises(SettingError, match="not a secret's ARN"):
        read_signing_key(arn)


def test_public_keys_are_not_read_from_a_secret():
    with pytest.raises(SettingError, match="not an ARN"):
        read_public_keys("arn:aws:secretsmanager:us-east-1:111122223333:secret:key")
