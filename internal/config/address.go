package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// maxSocketPath is what fits a socket address on macOS; Linux allows four more.
const maxSocketPath = 103

var (
	unixPrefix = regexp.MustCompile(`(?i)^unix:\s*(?://)?`)
	hostName   = regexp.MustCompile(`^[\w.-]*[A-Za-z_][\w.-]*$`)
	digits     = regexp.MustCompile(`^\d{1,5}$`)
)

// parseAddress reads an address to listen on, and returns it as net.Listen takes it.
func parseAddress(text string, from origin) (network, addr string, err error) {
	if prefix := unixPrefix.FindString(text); prefix != "" {
		addr, err = socketPath(text[len(prefix):], from)
		return "unix", addr, err
	}
	addr, err = hostPort(text)
	return "tcp", addr, err
}

func socketPath(path string, from origin) (string, error) {
	if path == "" {
		return "", errors.New("names no socket: write unix:/run/mongoroute.sock")
	}
	path = from.locate(path)
	if len(path) > maxSocketPath {
		return "", fmt.Errorf("the socket's path has %d bytes, and at most %d fit: choose a shorter one", len(path), maxSocketPath)
	}
	return path, nil
}

func hostPort(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil || strings.Contains(text, "/") {
		return "", errors.New(addressAdvice(text))
	}
	number, err := strconv.ParseUint(strings.TrimSpace(port), 10, 16)
	if err != nil {
		return "", errors.New("the port is not a number from 0 to 65535: write it as in " + DefaultAddress)
	}
	host = strings.ToLower(strings.TrimSpace(host))
	if _, err := netip.ParseAddr(host); err != nil && host != "" && !hostName.MatchString(host) {
		return "", fmt.Errorf("%s is neither a host name nor an IP address: write 127.0.0.1 for this machine alone, or 0.0.0.0 for every interface", safeQuote(host))
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

func addressAdvice(text string) string {
	switch {
	case strings.Contains(text, "://"):
		return "is a URI, not an address to listen on: write host:port, as in " + DefaultAddress
	case strings.Contains(text, "/"):
		return "looks like a path: for a Unix socket write unix:PATH"
	case digits.MatchString(text):
		return fmt.Sprintf("is only a port: write 127.0.0.1:%s for this machine alone, or 0.0.0.0:%[1]s for every interface", text)
	case strings.Count(text, ":") > 1:
		return `is not one host:port: an IPv6 address goes in brackets and quotes, as in "[::1]:27017"`
	}
	return "has no port: write host:port, as in " + DefaultAddress
}

// IsLoopback reports whether a host:port is loopback, as far as its text says.
func IsLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}

// IsWildcard reports whether a host:port stands for every interface.
func IsWildcard(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, _ := netip.ParseAddr(host)
	return host == "" || ip.IsUnspecified()
}

// parseRanges reads a key that lists IP addresses and ranges.
func parseRanges(d *decoder, list *[]string) (ranges []netip.Prefix) {
	for _, text := range *list {
		prefix, err := netip.ParsePrefix(text)
		if address, addressErr := netip.ParseAddr(text); addressErr == nil {
			prefix = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen()) // as peers are compared
		} else if err != nil {
			d.failf(list, "%s is neither an IP address nor a range: write it as in 10.0.0.5 or 10.0.0.0/24", safeQuote(text))
		}
		ranges = append(ranges, prefix)
	}
	return ranges
}
