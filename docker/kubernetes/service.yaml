apiVersion: v1
kind: Service
metadata:
  name: q8d
spec:
  selector: {app.kubernetes.io/name: q8d}
  ports:
    - {name: http, port: 8000, targetPort: http}
