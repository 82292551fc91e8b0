// Package escape keeps text that a client or a server chose from driving a terminal, or from hiding
// what is beside it. It keeps no state.
package escape

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Text returns valid UTF-8 in which each character that does not show is written as in Go, such as \x1b.
func Text(text string) string {
	var out strings.Builder
	for _, r := range strings.ToValidUTF8(text, "?") {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// JSON escapes what JSON's encoders leave as it is: DEL, the C1 controls, and marks such as those
// that turn the direction of writing. They can only be in a string, so a parser reads the same values.
func JSON(encoded []byte) []byte {
	out := make([]byte, 0, len(encoded))
	for len(encoded) > 0 {
		r, size := utf8.DecodeRune(encoded)
		if r < '\x7f' || unicode.IsGraphic(r) {
			out = utf8.AppendRune(out, r)
		} else {
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		}
		encoded = encoded[size:]
	}
	return out
}

// JSONWriter applies JSON to each write, which must hold whole characters.
type JSONWriter struct{ To io.Writer }

func (w JSONWriter) Write(encoded []byte) (int, error) {
	if _, err := w.To.Write(JSON(encoded)); err != nil {
		return 0, err
	}
	return len(encoded), nil
}
