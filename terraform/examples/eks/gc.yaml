apiVersion: v1
kind: ServiceAccount
metadata: { name: kcache-maintainer, namespace: kcache }
---
apiVersion: batch/v1
kind: CronJob
metadata: { name: kcache-gc, namespace: kcache }
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 72000 # or one stuck run would hold back all later ones
      template:
        spec:
          serviceAccountName: kcache-maintainer
          restartPolicy: Never
          containers:
            - name: gc
              image: YOUR_IMAGE # any that has kcache-remote
              command: [kcache, gc, --all-namespaces, --unused-for, 30d, --max-size, 500GB]
              envFrom: [{ secretRef: { name: kcache-maintainer } }]
              env: [{ name: KCACHE_DIR, value: /tmp/kcache }]
              volumeMounts: [{ name: scratch, mountPath: /tmp }] # gc holds what it is deleting
              resources:
                requests: { cpu: "1", memory: 512Mi, ephemeral-storage: 4Gi }
          volumes: [{ name: scratch, emptyDir: {} }]
