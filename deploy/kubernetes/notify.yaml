apiVersion: v1
kind: Service
metadata:
  name: notify
spec:
  clusterIP: None  # an address for each pod, for Prometheus
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: dsfusion-notify}
  ports:
    - {name: metrics, port: 9465}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: notify
spec:
  replicas: 1  # any more stand by
  selector:
    matchLabels: {app.kubernetes.io/name: dsfusion-notify}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dsfusion-notify}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: notify
          image: dsfusion
          args: [notify, --metrics-host, 0.0.0.0]
          envFrom:  # the variables that `url_env` and `secret_env` name
            - secretRef: {name: dsfusion-webhooks, optional: true}
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: dsfusion, key: valkey-password}
            - name: DSFUSION_REDIS_URL
              value: redis://:$(VALKEY_PASSWORD)@valkey:6379
          ports:
            - {name: metrics, containerPort: 9465}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/dsfusion, readOnly: true}
      volumes:
        - {name: config, configMap: {name: dsfusion}}
