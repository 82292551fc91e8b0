package selector_test

import (
	"fmt"
	"log"
	"time"

	"github.com/mongoroute/mongoroute/sdam"
	"github.com/mongoroute/mongoroute/selector"
)

// A program gets its description from an sdam.Topology or an sdam.Scanner.
var description = &sdam.Description{
	Type: sdam.ReplicaSetWithPrimary,
	Servers: []sdam.Server{
		{Address: "a:27017", Type: sdam.RSPrimary, RTT: time.Millisecond},
		{Address: "b:27017", Type: sdam.RSSecondary, RTT: 2 * time.Millisecond, Tags: map[string]string{"dc": "east"}},
		{Address: "c:27017", Type: sdam.RSSecondary, RTT: 80 * time.Millisecond, Tags: map[string]string{"dc": "west"}},
	},
}

func Example() {
	criteria := selector.Criteria{
		ReadPreference: selector.ReadPreference{Mode: selector.Nearest},
		LocalThreshold: selector.DefaultLocalThreshold,
	}
	candidates, err := criteria.Candidates(description)
	if err != nil || len(candidates) == 0 {
		log.Fatal("no server: ", err)
	}
	inFlight := map[string]int{"a:27017": 12, "b:27017": 3}
	i := selector.Pick(len(candidates), func(i int) int { return inFlight[candidates[i].Address] }, nil)
	fmt.Println(candidates[i].Address, "of", candidates)
	// Output: b:27017 of [a:27017 RSPrimary b:27017 RSSecondary]
}

func ExampleCriteria_Explain() {
	criteria := selector.Criteria{ReadPreference: selector.ReadPreference{
		Mode:    selector.SecondaryPreferred,
		TagSets: []map[string]string{{"dc": "north"}, {"dc": "south"}},
	}}
	_, steps, err := criteria.Explain(description)
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range steps {
		fmt.Println(step.Rule, step.Kept)
	}
	// Output:
	// secondaries [b:27017 c:27017]
	// those with the tags {dc: north} []
	// otherwise, those with the tags {dc: south} []
	// otherwise, the primary [a:27017]
}
