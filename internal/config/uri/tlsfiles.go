package uri

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/youmark/pkcs8"

	"github.com/mongoroute/mongoroute/internal/netio/tlsfiles"
)

// followTLSFiles starts afresh with the paths that the options hold.
func (o *Options) followTLSFiles() {
	t := &o.TLS
	if !t.Enabled {
		return
	}
	o.files = &tlsfiles.Reloader{
		Certificate: tlsfiles.File{Path: t.CertificateFile, Option: t.optionOr("tlsCertificateFile")},
		Key:         tlsfiles.File{Path: t.KeyFile, Option: t.optionOr("tlsPrivateKeyFile")},
		CA:          tlsfiles.File{Path: t.CAFile, Option: "tlsCAFile"},
		Parse: func(certificate, key, ca []byte) (*tls.Config, error) {
			return t.parse(certificate, key, ca, o.keyPassword)
		},
	}
}

func (t *TLS) parse(certificate, key, ca []byte, keyPassword string) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if t.CAFile != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(ca) {
			return nil, fmt.Errorf("tlsCAFile: %s holds no certificate: it needs a PEM block that starts BEGIN CERTIFICATE", t.CAFile)
		}
	}
	if t.KeyFile != "" {
		pair, err := keyPair(certificate, key, keyPassword)
		if err != nil {
			return nil, fmt.Errorf("%s: %s: %w", t.optionOr("tlsPrivateKeyFile"), t.KeyFile, err)
		}
		config.Certificates = []tls.Certificate{*pair}
		// Certificates alone would withhold it from a server that lists other authorities.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair, nil }
	}
	return config, nil
}

// optionOr names the option that gave a client file: separate, unless one file holds both.
func (t *TLS) optionOr(separate string) string {
	if t.CertificateFile == t.KeyFile {
		return "tlsCertificateKeyFile"
	}
	return separate
}

func keyPair(certificatePEM, keyPEM []byte, password string) (*tls.Certificate, error) {
	block, rest := pem.Decode(keyPEM)
	for block != nil && !strings.HasSuffix(block.Type, "PRIVATE KEY") {
		block, rest = pem.Decode(rest)
	}
	if block == nil {
		return nil, errors.New("holds no private key: it needs the key as a PEM block")
	}
	block, err := decrypt(block, password)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificatePEM, pem.EncodeToMemory(block))
	if err != nil {
		return nil, fmt.Errorf("needs a PEM certificate and the key that matches it: %w", err)
	}
	return &pair, nil
}

var errKeyPassword = errors.New("the key cannot be decrypted: check tlsCertificateKeyFilePassword")

func decrypt(block *pem.Block, password string) (*pem.Block, error) {
	legacy := x509.IsEncryptedPEMBlock(block) //nolint:staticcheck // weak, but servers and drivers accept such keys
	switch {
	case !legacy && block.Type != "ENCRYPTED PRIVATE KEY":
		return block, nil
	case password == "":
		return nil, errors.New("the key is encrypted: add tlsCertificateKeyFilePassword")
	case legacy:
		der, err := x509.DecryptPEMBlock(block, []byte(password)) //nolint:staticcheck // as above
		// The format has no check of its own: one wrong password in 256 decrypts, to noise.
		if err != nil || !isDER(der) {
			return nil, errKeyPassword
		}
		return &pem.Block{Type: block.Type, Bytes: der}, nil
	}
	key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(password))
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", errKeyPassword, err)
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return &pem.Block{Type: "PRIVATE KEY", Bytes: der}, err
}

func isDER(data []byte) bool {
	var fields []asn1.RawValue
	rest, err := asn1.Unmarshal(data, &fields)
	return err == nil && len(rest) == 0
}
