package proxy_test

import (
	"context"
	"fmt"
	"log"

	"github.com/mongoroute/mongoroute/proxy"
)

// A proxy inside another program. It starts although its database is down.
func Example() {
	config, err := proxy.ParseConfig([]byte(`
clusters:
  - {name: main, uri: "mongodb://%2Fnonexistent%2Fmongodb.sock"}
listeners:
  - address: 127.0.0.1:0
`))
	if err != nil {
		log.Fatal(err)
	}
	p, err := proxy.Start(config, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(p.Addresses()), "listener; writable:", p.Status().Clusters[0].Writable)
	fmt.Println(p.Reload(proxy.Config{}))
	fmt.Println(p.Shutdown(context.Background()))
	// Output:
	// 1 listener; writable: false
	// the config is empty: make one with ParseConfig
	// <nil>
}
