package escape

import (
	"bytes"
	"encoding/json"
	"testing"
)

func TestOnlyWhatDoesNotShowIsEscaped(t *testing.T) {
	for _, c := range []struct{ text, asText, asJSON string }{
		{`Zoë's "店" \ 1`, `Zoë's "店" \ 1`, `"Zoë's \"店\" \\ 1"`},
		{"a\x1b[2J\r\n\x00", `a\x1b[2J\r\n\x00`, `"a\u001b[2J\r\n\u0000"`},
		{"\x7f\u009b\u202e", `\x7f\u009b\u202e`, `"\u007f\u009b\u202e"`},
		{"\\\U000e0041", `\\U000e0041`, `"\\\udb40\udc41"`},
	} {
		if got := Text(c.text); got != c.asText || Text(got) != got {
			t.Errorf("Text(%q) = %s, want %s", c.text, got, c.asText)
		}
		var out bytes.Buffer
		var back string
		_ = json.NewEncoder(JSONWriter{&out}).Encode(c.text)
		if err := json.Unmarshal(out.Bytes(), &back); err != nil || back != c.text || out.String() != c.asJSON+"\n" {
			t.Errorf("%q is written as %s and read as %q (%v), want %s", c.text, &out, back, err, c.asJSON)
		}
	}
}
