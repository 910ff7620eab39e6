apiVersion: v1
kind: ServiceAccount
metadata: { name: kcache-reader, namespace: training }
---
apiVersion: batch/v1
kind: Job
metadata: { name: train, namespace: training }
spec:
  template:
    spec:
      serviceAccountName: kcache-reader
      restartPolicy: Never
      containers:
        - name: train
          image: YOUR_IMAGE
          command: [kcache, run, --, torchrun, --standalone, --nproc-per-node, gpu, train.py]
          envFrom: [{ secretRef: { name: kcache-reader } }]
          env:
            - { name: KCACHE_DIR, value: /kcache }
            - name: KCACHE_LABEL # `kcache explain --fleet` shows it
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['job-name']" } }
          volumeMounts:
            - { name: kcache, mountPath: /kcache }
            - { name: shm, mountPath: /dev/shm } # NCCL needs more than a container's 64 MB
          resources:
            limits: { nvidia.com/gpu: 8 }
      volumes:
        - { name: kcache, emptyDir: {} }
        - { name: shm, emptyDir: { medium: Memory } }
