apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app.kubernetes.io/name: dsfusion-api}
  ports:
    - {name: http, port: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: dsfusion-api}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dsfusion-api}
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
            matchLabels: {app.kubernetes.io/name: dsfusion-api}
      containers:
        - name: api
          image: dsfusion
          args: [serve, --host, 0.0.0.0, --port, "8080"]
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: dsfusion, key: valkey-password}
            - name: DSFUSION_REDIS_URL
              value: redis://:$(VALKEY_PASSWORD)@valkey:6379
            - name: DSFUSION_TOKEN
              valueFrom:
                secretKeyRef: {name: dsfusion, key: api-token}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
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
