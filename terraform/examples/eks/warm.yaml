apiVersion: v1
kind: ServiceAccount
metadata: { name: kcache-writer, namespace: kcache }
---
# Warms the cache, then proves that a fresh pod compiles nothing. Keep it like training.yaml.
apiVersion: batch/v1
kind: Job
metadata: { name: warm, namespace: kcache }
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: kcache-writer
      restartPolicy: Never
      containers:
        - name: warm
          image: YOUR_IMAGE
          command: [sh, -ec]
          args:
            - |
              for gate in --require-stored --require-hits; do
                kcache run $gate -- torchrun --standalone --nproc-per-node gpu train.py --max-steps 3
              done
          envFrom: [{ secretRef: { name: kcache-writer } }]
          env: [{ name: KCACHE_LABEL, value: warm }]
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: shm, mountPath: /dev/shm }
          resources:
            limits: { nvidia.com/gpu: 8 }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: shm, emptyDir: { medium: Memory } }
