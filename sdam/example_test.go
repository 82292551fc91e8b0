package sdam_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/sdam"
	"github.com/mongoroute/mongoroute/selector"
)

// A long-lived program starts one Topology, and selects from it for each operation.
func ExampleTopology() {
	topology, err := sdam.New(sdam.Config{Seeds: []string{"127.0.0.1:27017"}, ReplicaSet: "rs0"})
	if err != nil {
		log.Fatal(err)
	}
	topology.Subscribe(func(e sdam.Event) {
		if e.Kind == sdam.TopologyChanged {
			log.Print(e.Description)
		}
	})
	topology.Start()
	defer topology.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	servers, err := topology.Select(ctx, selector.Criteria{Write: true}.Candidates)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println("writes go to", servers[0].Address)
}

// A short-lived program needs no background monitors.
func ExampleScanner() {
	scanner, err := sdam.NewScanner(sdam.Config{Seeds: []string{"127.0.0.1:27017"}})
	if err != nil {
		log.Fatal(err)
	}
	defer scanner.Close()
	for _, server := range scanner.Scan(context.Background()).Servers {
		fmt.Println(server, server.RTT)
	}
}

// A Machine applies the same rules to outcomes from anywhere, such as a simulation.
func ExampleMachine() {
	machine, err := sdam.NewMachine(sdam.Config{Seeds: []string{"a:27017"}})
	if err != nil {
		log.Fatal(err)
	}
	machine.Open()

	hello, _ := bson.Marshal(bson.M{
		"ok": 1, "maxWireVersion": 25, "isWritablePrimary": true,
		"setName": "rs0", "hosts": bson.A{"a:27017", "b:27017"},
	})
	machine.ReportCheck(sdam.ParseHello("a:27017", hello))
	fmt.Println(machine.Description())

	effects := machine.ReportError(sdam.AppError{Address: "a:27017", Phase: sdam.Established, Err: errors.New("connection reset")})
	fmt.Println(machine.Description())
	fmt.Println("check now:", effects.Check)
	// Output:
	// ReplicaSetWithPrimary "rs0": a:27017 RSPrimary, b:27017 Unknown
	// ReplicaSetNoPrimary "rs0": a:27017 Unknown (connection reset), b:27017 Unknown
	// check now: [a:27017]
}
