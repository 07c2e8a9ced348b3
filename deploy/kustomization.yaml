# kubectl apply --kustomize deploy, once the secret exists. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dsfusion

resources:
  - kubernetes/valkey.yaml
  - kubernetes/worker.yaml
  - kubernetes/recorder.yaml
  - kubernetes/api.yaml
  - kubernetes/notify.yaml
  # - kubernetes/optional/mqtt.yaml  # for a config with an [mqtt] table

images:
  - {name: dsfusion, newName: registry.example.com/dsfusion, newTag: 0.1.0}

# A generated name ends in a hash of the file, so an edit rolls the pods.
configMapGenerator:
  - {name: dsfusion, files: [dsfusion.toml]}
  - {name: valkey, files: [valkey.conf]}
