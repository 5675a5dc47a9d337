apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: digits
spec:
  predictor:
    minReplicas: 2
    model:
      modelFormat: {name: q8d}
      runtime: q8d
      protocolVersion: v2
      # Models take the names of their files, so this folder holds digits.safetensors.
      storageUri: pvc://models/digits
