# Not run: no test applies this to a cluster.
#
# A proxy in each of the application's pods, at mongodb://127.0.0.1:27017. As a
# native sidecar (Kubernetes 1.29 or later) it starts before the application and
# stops after it. Put your own images in, and make the secret first:
#
#   kubectl create secret generic mongoroute --from-literal=uri='mongodb://...' \
#     --from-literal=admin-token="$(openssl rand -hex 32)"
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
      terminationGracePeriodSeconds: 60 # the application's drain, then the proxy's
      initContainers:
        - name: mongoroute
          image: mongoroute
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          # Probes come to the pod's address, so the admin port cannot stay on loopback.
          args: [--admin, ":9217", --log-format, json]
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
            - {name: MONGODB_URI, value: "mongodb://127.0.0.1:27017"}
