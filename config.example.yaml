# mongoroute --config config.example.yaml
#
# Only a cluster's name and uri are needed. Every other value that is not commented
# out is the default. docs/configuration.md describes each key and the URI's options.

clusters:
  - name: main

    # A standard connection string: a replica set, mongos routers, one server, or
    # mongodb+srv://. Pool sizes, timeouts and TLS are its usual options.
    # ${NAME} and ${file:PATH} bring in a variable or a file, escaped as needed.
    uri: mongodb://db1.example.com,db2.example.com,db3.example.com/?replicaSet=rs0

    # Connections to each member, on top of the URI's maxPoolSize (100 for each user).
    pool:
      # A request that takes this long stops counting toward maxPoolSize. If the URI
      # has a maxPoolSize, that is a hard cap unless this is written too.
      #stallTime: 250ms
      adaptive: true # keep fewer reads at a server that is short of CPU
      reserve: 10 # for each user's transactions under way, and again for killOp and the like
      longWaits: 1000 # for each user's change streams and the like, and again for stalled requests
      maxConnections: 4000 # in all, however many users there are

    # Mode passthrough: clients log in as their own database user. The default if the URI has no account.
    # Mode lookup: the same, checked through the URI's account. The default if it has one.
    # Mode users: the same, checked against the list below.
    # Mode shared: no logins, and every client is the URI's account.
    # Mode none: no logins.
    auth:
      #mode: users
      #users:
      #  - name: app
      #    database: admin
      #    password: ${APP_PASSWORD}
      #certificates: [billing.pem] # of the clients that log in by X.509, each with its key
      idleTimeout: 1m # a user's connections close this long after its last client
      passwordGrace: 1h # clients stay this long after their password has changed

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

    # Run again what a failover has cut off. Several instances need peers for this.
    replay:
      transactions: false
      cursors: false
      writes: false # updateMany, deleteMany, bulk writes and createIndexes
      maxTransactionBytes: 4MiB # kept for one transaction or query
      maxBytes: 64MiB # for all of them
      maxTransactionAge: 1m # at most the servers' transactionLifetimeLimitSeconds
      maxCursorTime: 1m # for a cursor to read past what it has delivered
      maxWriteTime: 1s # for which a write may hold its locks

    # For reads on secondaries: see docs/reads.md.
    reads:
      maxWait: 40ms # for a secondary to have the latest write, under readYourWrites
      warmUp: 30s # until a member that has just started gets its full share

    # Send requests that wait together as one command: see docs/merging.md.
    merge:
      reads: true
      inserts: false # only those of clients with retryWrites=false

    # Run a sample of the reads again on a copy: see docs/upgrading.md.
    #compare:
    #  uri: mongodb://copy.example.com/?replicaSet=rs1
    #  sample: 0.1

    # For members whose own names cannot be reached from here: say where each is,
    # or list the tunnels in the URI and let the proxy ask each who it is.
    #addressMap: {"db1.internal:27017": "127.0.0.1:30001"}
    learnAddresses: false

    # Name each request's client in a comment, which the server's currentOp and slow log show.
    tagRequests: false

    # Each rule that matches a request applies, in order. All of a match must hold.
    #rules:
    #  - name: reports
    #    match:
    #      appName: "report-*"
    #      user: analyst@admin
    #      clientAddress: 10.0.0.0/24
    #      namespace: shop.orders
    #      command: [find, aggregate]
    #      shape: 5d41402abc4b # from mongoroute top --by shape
    #    maxConcurrent: 4
    #    maxPerSecond: 100
    #    maxWaiting: 1000
    #    maxTime: 30s
    #    deny: run this on the warehouse
    #    readPreference: {mode: primary, tags: [], maxStalenessSeconds: -1, maxLag: 2s}
    #    readYourWrites: true
    #    final: false # true keeps later rules from these requests

# With one cluster and no listeners, the proxy listens on 127.0.0.1:27017.
listeners:
  - address: 127.0.0.1:27017 # or "[::1]:27017", or unix:/run/mongoroute.sock
    cluster: main # may be left out when there is one cluster

    # For URIs with replicaSet=, show the proxy as that set's primary.
    # Unless this key is written, a standalone server is shown as a standalone.
    #present: mongos # or replicaSet
    #setName: rs0
    #advertise: proxy.example.com:27017
    role: primary # or secondary, beside a listener that is the primary

    # A reader port: where reads go if they do not say, and whether writes are refused.
    #readPreference:
    #  mode: primary
    #  tags: ["dc:east,use:reports", ""]
    #  maxStalenessSeconds: -1
    #  maxLag: 2s
    readYourWrites: false # true lets a read on a secondary see all that it would on the primary
    readOnly: false

    # The files are read again when they change.
    #tls:
    #  certificate: /etc/mongoroute/server.pem
    #  key: /etc/mongoroute/server.key # if it is not in the certificate's file
    #  clientCA: /etc/mongoroute/clients.pem # demands client certificates
    #  minVersion: "1.2"
    compressors: [snappy, zstd, zlib]
    acceptSharedRisk: false # allow auth.mode shared on an address that others can reach

    # Load balancers that send a PROXY protocol header.
    #proxyProtocolFrom: [10.0.0.0/24]
    reusePort: false # lets a new process listen here while this one drains

# Metrics, the status page and steering. Off unless it has an address.
#admin:
#  address: 127.0.0.1:9217
#  token: ${MONGOROUTE_ADMIN_TOKEN} # needed off loopback
#  pprof: false

# The admin ports of all instances, this one's too. A name stands for all its addresses.
#peers: [proxy1:9217, proxy2:9217]

limits:
  maxClients: 65536
  maxClientsPerAddress: 32768
  maxMessageBeforeLogin: 16KiB
  loginTimeout: 2m
  handshakeTimeout: 10s # for TLS and the PROXY header
  messageTimeout: 2m # for a half-sent message
  maxBufferedBytes: 192MiB # beyond this, large messages wait their turn

loops: 0 # event loops; 0 means half the cores, from 1 to 8

# On SIGTERM: serve the clients that stay for the grace, and stop at the timeout.
shutdown:
  grace: 10s
  timeout: 25s

log:
  level: info # debug, info, warn or error
  format: console # or json
  slowRequests: 0s # log requests that take this long; 0s logs none
