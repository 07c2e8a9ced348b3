# The MQTT bridge. It listens on no port, so it has no probes; it exits if it cannot go on.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mqtt
spec:
  replicas: 1
  strategy: {type: Recreate}  # a session at the broker has room for one bridge
  selector:
    matchLabels: {app.kubernetes.io/name: dsfusion-mqtt}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dsfusion-mqtt}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mqtt
          image: dsfusion
          args: [mqtt]
          env:
            - name: DSFUSION_MQTT_PASSWORD
              valueFrom:
                secretKeyRef: {name: dsfusion, key: mqtt-password, optional: true}
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: dsfusion, key: valkey-password}
            - name: DSFUSION_REDIS_URL
              value: redis://:$(VALKEY_PASSWORD)@valkey:6379
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/dsfusion, readOnly: true}
            - {name: kernels, mountPath: /var/cache/dsfusion}
      volumes:
        - {name: config, configMap: {name: dsfusion}}
        - {name: kernels, emptyDir: {}}
