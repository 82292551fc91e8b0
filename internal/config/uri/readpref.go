package uri

import (
	"errors"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/selector"
)

// ReadPreference reads a read preference as a URI spells it, for flags and config
// keys. A tag set is "dc:ny,rack:1", or empty to match any member.
func ReadPreference(mode string, tagSets []string, maxStalenessSeconds int64) (rp selector.ReadPreference, err error) {
	rp.Mode, err = selector.ParseMode(mode)
	if err != nil {
		return rp, err
	}
	sets := make([]map[string]string, len(tagSets))
	for i, text := range tagSets {
		sets[i], err = parseTagSet(text)
		if err != nil {
			return rp, err
		}
	}
	rp, err = selector.NewReadPreference(rp.Mode, sets, maxStalenessSeconds)
	if err != nil {
		return rp, err
	}
	// The proxy will read it from a request, so it must pass that test too.
	_, err = selector.ParseReadPreference(bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: rp.Document()})
	return rp, err
}

func parseTagSet(text string) (map[string]string, error) {
	set := map[string]string{}
	for pair := range strings.FieldsFuncSeq(strings.TrimSpace(text), func(r rune) bool { return r == ',' }) {
		name, value, ok := strings.Cut(pair, ":")
		name = strings.TrimSpace(name)
		if _, repeated := set[name]; !ok || name == "" || repeated {
			return nil, errors.New("a tag set must be name:value pairs with distinct names, such as dc:ny,rack:1")
		}
		set[name] = strings.TrimSpace(value)
	}
	return set, nil
}
