package opmsg_test

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/opmsg"
)

func Example() {
	body, _ := bson.Marshal(bson.D{{Key: "insert", Value: "pets"}, {Key: "$db", Value: "home"}})
	pet, _ := bson.Marshal(bson.M{"name": "Rex"})
	message := opmsg.AppendMsg(nil, 1, 0, 0, body, opmsg.Sequence{Name: []byte("documents"), Documents: pet})

	m, err := opmsg.ParseMsg(message)
	if err != nil {
		panic(err)
	}
	fmt.Println(m.Body)
	for s := range m.Sequences() {
		for document := range s.Documents.All() {
			fmt.Println(string(s.Name), document)
		}
	}
	// Output:
	// {"insert": "pets","$db": "home"}
	// documents {"name": "Rex"}
}
