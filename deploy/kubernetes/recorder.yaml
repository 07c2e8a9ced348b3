# For the API to read it too, see "Share the history folder" in docs/deploy.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: history
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 8Gi}  # above the config's max_gb
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: recorder
spec:
  replicas: 1
  strategy: {type: Recreate}  # the journal holds what comes meanwhile
  selector:
    matchLabels: {app.kubernetes.io/name: dsfusion-recorder}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dsfusion-recorder}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: recorder
          image: dsfusion
          args: [record]
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: dsfusion, key: valkey-password}
            - name: DSFUSION_REDIS_URL
              value: redis://:$(VALKEY_PASSWORD)@valkey:6379
          # It has no port. A restart mounts the volume again.
          livenessProbe:
            exec: {command: [test, -w, /var/lib/dsfusion]}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            exec: {command: [test, -w, /var/lib/dsfusion]}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}  # with a `compare` beside it
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/dsfusion, readOnly: true}
            - {name: kernels, mountPath: /var/cache/dsfusion}
            - {name: history, mountPath: /var/lib/dsfusion}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: dsfusion}}
        - {name: kernels, emptyDir: {}}
        - {name: history, persistentVolumeClaim: {claimName: history}}
        - {name: tmp, emptyDir: {}}
