// Package tlsfiles follows certificate files as they are renewed, for listeners
// and for connections to servers. Any goroutine may use a Reloader, but it reads
// files, so no event loop should.
package tlsfiles

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// File is a PEM file. One with no Path is empty.
type File struct {
	Path   string
	Option string // if set, it begins the error for a file that cannot be read
}

// Reloader keeps the settings that its files last gave. It compares their
// contents rather than their times, which a copy or a swapped link can preserve.
type Reloader struct {
	Certificate, Key, CA File
	// Parse runs only when the contents have changed, since decrypting a key is slow on purpose.
	Parse func(certificate, key, ca []byte) (*tls.Config, error)
	// MinInterval is the least time between two readings of the files.
	MinInterval time.Duration

	mu       sync.Mutex
	lastRead time.Time
	digest   [sha256.Size]byte // of the contents that gave config
	config   *tls.Config
	reported string // the last error returned
}

// Config returns the settings for a new connection, which must not be changed.
//
// A renewal is not atomic, so if files that were good have become unusable, it
// returns the last good settings, with the error the first time that it occurs.
// The settings are nil only if the files have never been good.
func (r *Reloader) Config() (*tls.Config, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.config != nil && time.Since(r.lastRead) < r.MinInterval {
		return r.config, nil
	}
	r.lastRead = time.Now()
	switch err := r.reload(); {
	case err == nil:
		r.reported = ""
	case r.config == nil || err.Error() != r.reported:
		r.reported = err.Error()
		return r.config, err
	}
	return r.config, nil
}

// Expiry returns when the certificate that a new connection would get expires, or the zero time if there is none.
func (r *Reloader) Expiry() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.reload() // Config reports a fault, and the last good certificate stays in use
	if r.config == nil || len(r.config.Certificates) == 0 || r.config.Certificates[0].Leaf == nil {
		return time.Time{}
	}
	return r.config.Certificates[0].Leaf.NotAfter
}

func (r *Reloader) reload() (err error) {
	var contents [3][]byte
	for i, file := range []File{r.Certificate, r.Key, r.CA} {
		contents[i], err = file.read()
		if err != nil {
			return err
		}
	}
	digest := sha256.Sum256(bytes.Join(contents[:], []byte{0}))
	if digest == r.digest {
		return nil
	}
	config, err := r.Parse(contents[0], contents[1], contents[2])
	if err == nil {
		r.digest, r.config = digest, config
	}
	return err
}

func (f File) read() ([]byte, error) {
	if f.Path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(f.Path)
	if err != nil && f.Option != "" {
		return nil, fmt.Errorf("%s: %w", f.Option, err)
	}
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}
