# A test runs these arguments and URIs, but none applies the file to a cluster.
#
# Several proxies behind a Service, at mongodb://USER:PASSWORD@mongoroute:27017/?loadBalanced=true.
# Put your own image in, and make the secret first:
#
#   kubectl create secret generic mongoroute --from-literal=uri='mongodb://...' \
#     --from-literal=admin-token="$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: mongoroute
data:
  config.yaml: |
    clusters:
      - name: main
        uri: ${file:/run/secrets/mongoroute/uri}
        replay: {transactions: true, cursors: true, writes: true}
    listeners:
      - address: 0.0.0.0:27017
    admin:
      address: 0.0.0.0:9217
      token: ${file:/run/secrets/mongoroute/admin-token}
    peers: [mongoroute-peers:9217]
    log:
      format: json
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mongoroute
spec:
  replicas: 2
  minReadySeconds: 40 # so that only one instance drains at a time
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: mongoroute}
  template:
    metadata:
      labels: {app: mongoroute}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would set MONGOROUTE_ variables
      terminationGracePeriodSeconds: 35 # preStop, shutdown.timeout and a margin
      containers:
        - name: mongoroute
          image: mongoroute
          imagePullPolicy: IfNotPresent
          args: [--config, /etc/mongoroute/config.yaml]
          ports:
            - {name: mongodb, containerPort: 27017}
            - {name: admin, containerPort: 9217}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          # SIGTERM closes the port at once, so the Service must let go first (Kubernetes 1.30 or later).
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 500m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
          volumeMounts:
            - {name: config, mountPath: /etc/mongoroute, readOnly: true}
            - {name: secret, mountPath: /run/secrets/mongoroute, readOnly: true}
      volumes:
        - name: config
          configMap: {name: mongoroute}
        - name: secret
          secret: {secretName: mongoroute}
---
apiVersion: v1
kind: Service
metadata:
  name: mongoroute
spec:
  selector: {app: mongoroute}
  ports:
    - {name: mongodb, port: 27017, targetPort: mongodb}
---
# The instances find each other by this name, also before they are ready and while they drain.
apiVersion: v1
kind: Service
metadata:
  name: mongoroute-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: mongoroute}
  ports:
    - {name: admin, port: 9217, targetPort: admin}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mongoroute
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: mongoroute}
