package config

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

func inUTF16(order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	return must(unicode.UTF16(order, mark).NewEncoder().String(text))
}

// passwordFrom reads a password from a file, pw, with these contents.
func passwordFrom(t *testing.T, contents string) (string, error) {
	path := filepath.Join(t.TempDir(), "pw")
	err := os.WriteFile(path, []byte(contents), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := FromFlags(Flags{Upstream: "mongodb://u:${file:" + path + "}@a"})
	if err != nil {
		return "", err
	}
	return cfg.Clusters[0].Upstream.Password, nil
}

func TestASecretsFileIsReadByItsByteOrderMark(t *testing.T) {
	const password = " pä\t\u00a0ß😀` "
	for _, contents := range []string{
		password, "\uFEFF" + password + "\n", password + "\n \t\n",
		inUTF16(unicode.LittleEndian, unicode.UseBOM, password+"\r\n"), inUTF16(unicode.BigEndian, unicode.UseBOM, password),
	} {
		wantEqual(t, must(passwordFrom(t, contents)), password)
	}
}

func TestAFileThatIsNotPlainTextIsRefusedWithItsCause(t *testing.T) {
	const text = "# SECRET\n"
	marked := inUTF16(unicode.LittleEndian, unicode.UseBOM, text)
	for name, c := range map[string]struct{ contents, want string }{
		"UTF-16LE, no mark":    {inUTF16(unicode.LittleEndian, unicode.IgnoreBOM, text), ":1: this line has a zero byte"},
		"UTF-16BE, no mark":    {inUTF16(unicode.BigEndian, unicode.IgnoreBOM, text), ":1: this line has a zero byte"},
		"UTF-32LE":             {must(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM).NewEncoder().String(text)), ":1: this line has a zero byte"},
		"UTF-32BE":             {must(utf32.UTF32(utf32.BigEndian, utf32.UseBOM).NewEncoder().String(text)), ":1: this line has a zero byte"},
		"Latin-1":              {text + "SECRET\xe9", ":2: this line is not UTF-8"},
		"Latin-1 after a mark": {"\uFEFFSECRET\xe9", ":1: this line is not UTF-8"},
		"UTF-16, cut short":    {marked + "x", ":2: this line is not UTF-8"},
		"half a UTF-16 pair":   {marked + "\x3d\xd8x\x00", ":2: this line is not UTF-8"},
		"DOS end of file":      {text + "\x1a", ":2: column 1 has a control character"},
		"Unicode's line break": {"éSECRET\u2028", ":1: column 8 has a control character"},
		"code fence":           {"```yaml\r\n" + text + "```\r\n", ":1: this line is a Markdown code fence"},
		"closing fence":        {text + "  ``` \n", ":2: this line is a Markdown code fence"},
		"zero-width space":     {"SECRET\u200b\n", ":1: column 7 has an invisible character"},
		"no-break space":       {"\r\u00a0SECRET", ":2: column 1 has an invisible character"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Parse("c.yaml", []byte(c.contents))
			wantFault(t, err, "c.yaml"+c.want)
			_, err = passwordFrom(t, c.contents)
			wantFault(t, err, "pw"+c.want)
		})
	}
}

func TestAnInvisibleCharacterOutsideACommentIsRefusedAtItsPlace(t *testing.T) {
	for rest, want := range map[string]string{
		"\u00a0\u00a0- name: b":                    "5: column 1",
		"\u00a0# note\nloops: 1":                   "5: column 1",
		"\uFEFFloops: 1":                           "5: column 1",
		"loops:\u00a01\nlog: {}":                   "5: column 7",
		"loops: 1\u00a0":                           "5: column 9",
		"admin: {token: 'SECRET'\u200b}":           "5: column 24",
		"admin: {token: 'a #SECRET\u00ad'}":        "5: column 26",
		"admin:\n  token: |-\n    #SECRET\u200b\n": "7: column 12",
	} {
		_, err := Parse("c.yaml", []byte("# a\u00a0b\u200b\n"+oneCluster+rest))
		wantFault(t, err, "c.yaml:"+want+" has an invisible character")
	}
}

func TestAPasswordInTheConfigIsKeptAsWritten(t *testing.T) {
	for written, want := range map[string]string{`"a\u00A0b\u200B"`: "a\u00a0b\u200b", "|-\n          #a\tb \n": "#a\tb "} {
		cfg := mustParse(t, oneCluster+"    auth:\n      mode: users\n      users:\n      - name: u\n        password: "+written+"\n")
		wantEqual(t, cfg.Clusters[0].Auth.Users[0].Password.Reveal(), want)
	}
}
