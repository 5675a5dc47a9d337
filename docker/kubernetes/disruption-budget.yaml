apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: q8d
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: q8d}
