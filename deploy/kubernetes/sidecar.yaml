# A test runs these arguments and URIs, but none applies the file to a cluster.
#
# A proxy in each of the application's pods, at mongodb://127.0.0.1:27017. As a
# native sidecar (Kubernetes 1.29 or later) it starts before the application and
# stops after it. Put your own images in, and make the secrets first. The proxy's URI
# needs no account, since the application logs in as its own database user:
#
#   kubectl create secret generic mongoroute --from-literal=uri='mongodb://...' \
#     --from-literal=admin-token="$(openssl rand -hex 32)"
#   kubectl create secret generic app --from-literal=user=... --from-literal=password=...   # percent-encoded
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      enableServiceLinks: false # they could set MONGOROUTE_ variables
      terminationGracePeriodSeconds: 60 # the application's drain, then the proxy's
      initContainers:
        - name: mongoroute
          image: mongoroute
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          # Probes come to the pod's address, so the admin port cannot stay on loopback.
          args: [--listen, "127.0.0.1:27017", --admin, ":9217", --log-format, json]
          env:
            - name: MONGOROUTE_UPSTREAM
              valueFrom:
                secretKeyRef: {name: mongoroute, key: uri}
            - name: MONGOROUTE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: mongoroute, key: admin-token}
          ports:
            - {name: admin, containerPort: 9217}
          startupProbe:
            httpGet: {path: /readyz, port: 9217}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 9217}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
      containers:
        - name: app
          image: app
          env:
            - name: DB_USER
              valueFrom:
                secretKeyRef: {name: app, key: user}
            - name: DB_PASSWORD
              valueFrom:
                secretKeyRef: {name: app, key: password}
            - {name: MONGODB_URI, value: "mongodb://$(DB_USER):$(DB_PASSWORD)@127.0.0.1:27017/?authSource=admin"}
