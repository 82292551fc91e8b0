// Package selector chooses servers from an [sdam.Description] by read
// preference, as MongoDB's Server Selection and Max Staleness specifications
// describe. It keeps no state and reads no clock, so any goroutine may call it.
//
// Selection has two steps. [Criteria.Candidates] depends only on the description
// and the criteria, so its result can be kept until there is a new description.
// [Pick] then chooses one candidate for each operation.
package selector

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/sdam"
)

// Mode says which kinds of replica set member may serve a read.
type Mode uint8

// The five modes.
const (
	Primary Mode = iota
	PrimaryPreferred
	Secondary
	SecondaryPreferred
	Nearest
)

var modeNames = []string{"primary", "primaryPreferred", "secondary", "secondaryPreferred", "nearest"}

// String gives the name that $readPreference uses.
func (m Mode) String() string {
	if int(m) < len(modeNames) {
		return modeNames[m]
	}
	return fmt.Sprintf("invalid(%d)", uint8(m))
}

// ParseMode accepts a mode's name in any case, as URIs do.
func ParseMode(name string) (Mode, error) {
	i := slices.IndexFunc(modeNames, func(known string) bool { return strings.EqualFold(known, name) })
	if i < 0 {
		return 0, fmt.Errorf("%q is not a read preference mode: use one of %s", name, strings.Join(modeNames, ", "))
	}
	return Mode(i), nil
}

// ReadPreference says which members may serve a read. The zero value means the
// primary.
type ReadPreference struct {
	Mode Mode
	// TagSets are tried in order, until one matches some member. An empty set
	// matches every member, and so does an empty list.
	TagSets []map[string]string
	// MaxStaleness is the most that a secondary may lag. Zero means no limit.
	MaxStaleness time.Duration
}

// NewReadPreference checks a read preference as an application states it, where
// a maxStalenessSeconds of -1 means no limit and 0 is a mistake.
func NewReadPreference(mode Mode, tagSets []map[string]string, maxStalenessSeconds int64) (ReadPreference, error) {
	rp := ReadPreference{Mode: mode, TagSets: tagSets}
	if maxStalenessSeconds > 0 {
		rp.MaxStaleness = seconds(maxStalenessSeconds)
	} else if maxStalenessSeconds != -1 {
		return ReadPreference{}, badValue("maxStalenessSeconds must be positive, or -1 for no limit")
	}
	return rp, rp.validate()
}

// seconds saturates, because a request may name far more than a Duration holds.
func seconds(n int64) time.Duration {
	return time.Duration(min(n, math.MaxInt64/int64(time.Second))) * time.Second
}

// validate applies the rules that hold in every topology.
func (rp ReadPreference) validate() error {
	switch {
	case rp.Mode > Nearest:
		return badValue("there is no read preference mode %d", uint8(rp.Mode))
	case rp.MaxStaleness < 0:
		return badValue("maxStalenessSeconds must be a non-negative integer")
	case slices.ContainsFunc(rp.TagSets, hasUnsendableName):
		return badValue("a tag's name cannot hold a NUL character")
	case rp.Mode != Primary:
		return nil
	case rp.hasTags():
		return errPrimaryTags()
	case rp.MaxStaleness > 0:
		return badValue("maxStalenessSeconds can not be set for the primary mode")
	}
	return nil
}

// hasUnsendableName finds what cannot be a key in BSON.
func hasUnsendableName(set map[string]string) bool {
	for name := range set {
		if strings.Contains(name, "\x00") {
			return true
		}
	}
	return false
}

func (rp ReadPreference) hasTags() bool {
	return slices.ContainsFunc(rp.TagSets, func(set map[string]string) bool { return len(set) > 0 })
}

// String gives a form for messages: nearest (tags {dc: ny}, {}; maxStalenessSeconds 90).
func (rp ReadPreference) String() string {
	var details []string
	if rp.hasTags() {
		sets := make([]string, len(rp.TagSets))
		for i, set := range rp.TagSets {
			sets[i] = tagText(set)
		}
		details = append(details, "tags "+strings.Join(sets, ", "))
	}
	if rp.MaxStaleness > 0 {
		details = append(details, fmt.Sprintf("maxStalenessSeconds %d", rp.MaxStaleness/time.Second))
	}
	if details == nil {
		return rp.Mode.String()
	}
	return rp.Mode.String() + " (" + strings.Join(details, "; ") + ")"
}

func tagText(set map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(set)) {
		pairs = append(pairs, key+": "+set[key])
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}

// Document returns the value for a command's $readPreference field. It panics if
// a tag's name holds a NUL, which NewReadPreference and selection both refuse.
func (rp ReadPreference) Document() bson.Raw {
	b := bsoncore.NewDocumentBuilder().AppendString("mode", rp.Mode.String())
	if rp.hasTags() {
		sets := bsoncore.NewDocumentBuilder()
		for i, set := range rp.TagSets {
			sets.StartDocument(strconv.Itoa(i))
			for _, key := range slices.Sorted(maps.Keys(set)) {
				sets.AppendString(key, set[key])
			}
			sets.FinishDocument()
		}
		b.AppendArray("tags", sets.Build())
	}
	if rp.MaxStaleness > 0 {
		b.AppendInt64("maxStalenessSeconds", int64(rp.MaxStaleness/time.Second))
	}
	return bson.Raw(b.Build())
}

// Forward returns the $readPreference that a read must carry to the server
// chosen for it, or false if it must carry none.
func Forward(topology sdam.TopologyType, server sdam.ServerType, rp ReadPreference) (ReadPreference, bool) {
	switch {
	case server == sdam.Standalone:
		return ReadPreference{}, false
	case rp.Mode != Primary:
		return rp, true
	case topology == sdam.Single && server != sdam.Mongos:
		// A direct connection reads from its member, whatever its role.
		return ReadPreference{Mode: PrimaryPreferred}, true
	}
	return ReadPreference{}, false
}
