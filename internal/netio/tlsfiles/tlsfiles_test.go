package tlsfiles

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func issue(t *testing.T, name string) string {
	return string(must(os.ReadFile(must(must(mongotest.NewAuthority(t.TempDir())).Issue(name)).File)))
}

func keyPair(certificate, key, _ []byte) (*tls.Config, error) {
	pair, err := tls.X509KeyPair(certificate, key)
	return &tls.Config{Certificates: []tls.Certificate{pair}}, err
}

func TestARenewalIsFollowedAndAHalfDoneOneIsReportedOnce(t *testing.T) {
	old, renewed, dir := issue(t, "old"), issue(t, "renewed"), t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		certificate, key := write(t, filepath.Join(dir, "certificate"), old), write(t, filepath.Join(dir, "key"), old)
		source := Reloader{Certificate: File{Path: certificate}, Key: File{Path: key}, Parse: keyPair, MinInterval: time.Second}
		must(source.Config())
		expect := func(after time.Duration, name string, fault bool) {
			t.Helper()
			time.Sleep(after)
			config, err := source.Config()
			if got := config.Certificates[0].Leaf.Subject.CommonName; got != name || (err != nil) != fault {
				t.Fatalf("got %s and %v, want %s and a fault: %v", got, err, name, fault)
			}
		}
		write(t, certificate, must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(renewed)))
		expect(0, "old", false)
		expect(time.Second, "old", true)
		expect(time.Second, "old", false)
		write(t, key, "\uFEFF"+renewed)
		expect(time.Second, "renewed", false)
		write(t, key, old)
		expect(time.Second, "renewed", true)
	})
}

func TestFilesThatWereNeverGoodFailEveryTime(t *testing.T) {
	junk := File{Path: write(t, filepath.Join(t.TempDir(), "junk"), "junk")}
	source := Reloader{Certificate: junk, Key: junk, Parse: keyPair, MinInterval: time.Hour}
	for range 2 {
		if config, err := source.Config(); config != nil || err == nil {
			t.Errorf("got %v and %v", config, err)
		}
	}
}

func TestUnchangedFilesAreNotParsedAgain(t *testing.T) {
	both := File{Path: write(t, filepath.Join(t.TempDir(), "both"), issue(t, "a"))}
	source := Reloader{Certificate: both, Key: both, Parse: keyPair}
	if first := must(source.Config()); must(source.Config()) != first {
		t.Error("got new settings, which would forget the session tickets")
	}
}
