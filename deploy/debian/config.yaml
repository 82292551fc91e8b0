# Name your deployment in the uri, then: systemctl enable --now mongoroute
# After a change: systemctl reload mongoroute
# /usr/share/doc/mongoroute/config.example.yaml has every key.

clusters:
  - name: main
    uri: mongodb://db1.example.com,db2.example.com,db3.example.com/?replicaSet=rs0

listeners:
  - address: 127.0.0.1:27017

# Every user of this host can pause the proxy through this port, unless it has a token.
admin:
  address: 127.0.0.1:9217
