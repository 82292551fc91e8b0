# mongoroute --config config.example.yaml
#
# Only a cluster's name and uri are needed. Every other value here is the
# default. docs/configuration.md describes each key and the URI's options.

clusters:
  - name: main

    # A standard connection string: a replica set, mongos routers, one server, or
    # mongodb+srv://. Pool sizes, timeouts and TLS are its usual options.
    # ${NAME} and ${file:PATH} bring in a variable or a file, escaped as needed.
    uri: mongodb://db1.example.com,db2.example.com,db3.example.com/?replicaSet=rs0&maxPoolSize=100

    # Connections to each member, on top of maxPoolSize.
    pool:
      reserve: 10 # for killCursors and transactions already begun
      longWaits: 1000 # for tailable cursors, change streams and exhaust streams

    # How long the proxy remembers the server of an unused cursor or transaction.
    # Keep both above the server's own limits.
    pins:
      cursorTimeout: 15m
      transactionTimeout: 2m

    # Requests wait while no server suits them, as in an election.
    hold:
      maxRequests: 20000
      maxBytes: 128MiB
      maxTime: 0s # 0s means the URI's serverSelectionTimeoutMS

    # Number the writes of clients that cannot retry, so that the proxy can.
    exactlyOnce: true

# With one cluster and no listeners, the proxy listens on 127.0.0.1:27017.
listeners:
  - address: 127.0.0.1:27017 # or "[::1]:27017", or unix:/run/mongoroute.sock
    cluster: main # may be left out when there is one cluster

loops: 0 # event loops; 0 is automatic

# On SIGTERM: serve the clients that stay for the grace, and stop at the timeout.
shutdown:
  grace: 10s
  timeout: 25s

log:
  level: info # debug, info, warn or error
  format: console # or json
