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
      # A folder that holds one model, which is served under the name of this service.
      storageUri: pvc://models/digits
