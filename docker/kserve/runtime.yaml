apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: q8d
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: q8d, version: "1", autoSelect: true}
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: registry.example.com/q8d:0.2.0  # where you pushed the image
      # KServe puts the name of the InferenceService in place of {{.Name}}.
      args: [serve, --port=8080, "--models={{.Name}}=/mnt/models", --log-format=json]
      resources:
        requests: {cpu: "1", memory: 1Gi}
        limits: {cpu: "1", memory: 1Gi}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
