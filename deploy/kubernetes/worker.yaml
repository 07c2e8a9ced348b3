# For Prometheus: the name has an address for each worker, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: worker
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: dsfusion-worker}
  ports:
    - {name: metrics, port: 9464}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: dsfusion-worker}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2  # one for each shard, and a standby
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: dsfusion-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dsfusion-worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: dsfusion-worker}
      containers:
        - name: worker
          image: dsfusion
          args: [worker, --metrics-host, 0.0.0.0]
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: dsfusion, key: valkey-password}
            - name: DSFUSION_REDIS_URL
              value: redis://:$(VALKEY_PASSWORD)@valkey:6379
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/dsfusion, readOnly: true}
            - {name: kernels, mountPath: /var/cache/dsfusion}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: dsfusion}}
        - {name: kernels, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
