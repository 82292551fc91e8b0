package mongotest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"strings"
	"time"
)

// Authority is a throw-away certificate authority.
type Authority struct {
	// File holds its certificate.
	File string

	dir string
	own tls.Certificate
}

// Certificate is valid for a server on loopback, and for a client.
type Certificate struct {
	// File holds the certificate and then its key, so it serves where either is asked for.
	File string
	// Subject is the name of its MONGODB-X509 user.
	Subject string
	Pair    tls.Certificate
}

// NewAuthority makes an authority that keeps its files in dir, which the caller removes.
func NewAuthority(dir string) (a *Authority, err error) {
	a = &Authority{dir: dir}
	a.own, err = a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority " + rand.Text()}, IsCA: true, KeyUsage: x509.KeyUsageCertSign,
	})
	if err == nil {
		a.File, err = a.write(&pem.Block{Type: "CERTIFICATE", Bytes: a.own.Leaf.Raw})
	}
	return a, err
}

// Issue makes a certificate. Its organisation is its name, because a server
// takes a client of its own organisation for a member of its cluster.
//
// A server gives the holder the roles, each as "role@db", in place of its user's.
func (a *Authority) Issue(name string, roles ...string) (Certificate, error) {
	extensions, err := grantRoles(roles)
	if err != nil {
		return Certificate{}, err
	}
	pair, err := a.sign(&x509.Certificate{
		ExtraExtensions: extensions,
		Subject:         pkix.Name{CommonName: name, Organization: []string{name}},
		DNSNames:        []string{"localhost"},
		IPAddresses:     []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:        x509.KeyUsageDigitalSignature,
		ExtKeyUsage:     []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return Certificate{}, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return Certificate{}, err
	}
	file, err := a.write(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Leaf.Raw}, &pem.Block{Type: "PRIVATE KEY", Bytes: key})
	return Certificate{File: file, Subject: pair.Leaf.Subject.String(), Pair: pair}, err
}

func grantRoles(roles []string) ([]pkix.Extension, error) {
	type grant struct {
		Role string `asn1:"utf8"`
		DB   string `asn1:"utf8"`
	}
	var grants []grant
	for _, name := range roles {
		role, db, _ := strings.Cut(name, "@")
		grants = append(grants, grant{role, db})
	}
	if grants == nil {
		return nil, nil
	}
	value, err := asn1.MarshalWithParams(grants, "set")
	return []pkix.Extension{{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 34601, 2, 1, 1}, Value: value}}, err
}

// ClientConfig trusts this authority alone, for a server on 127.0.0.1, and presents the given certificates.
func (a *Authority) ClientConfig(own ...Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(a.own.Leaf)
	for _, c := range own {
		config.Certificates = append(config.Certificates, c.Pair)
	}
	return config
}

// sign gives template a new key. The authority's first signature is on its own certificate.
func (a *Authority) sign(template *x509.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template.BasicConstraintsValid = true
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	parent, signer := a.own.Leaf, a.own.PrivateKey
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

func (a *Authority) write(blocks ...*pem.Block) (string, error) {
	file, err := os.CreateTemp(a.dir, "*.pem")
	if err != nil {
		return "", err
	}
	for _, block := range blocks {
		err = errors.Join(err, pem.Encode(file, block))
	}
	return file.Name(), errors.Join(err, file.Close())
}
