package mongotest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
)

// Below the ephemeral ranges of Linux and macOS, so that no outgoing connection
// takes the port of a server that is down, and below MongoDB's own 27017.
const (
	firstPort = 20000
	portCount = 7000
)

// Port is a free TCP port on loopback that no other user of this package takes until Close.
type Port struct {
	Number  int
	Address string

	// claim is the UDP port of the same number: a lock across processes that ends with its holder.
	claim net.PacketConn
}

// ReservePort finds a Port.
func ReservePort() (*Port, error) {
	var err error
	start := rand.IntN(portCount)
	for i := range portCount {
		var port *Port
		if port, err = reserve(firstPort + (start+i)%portCount); err == nil {
			return port, nil
		}
	}
	return nil, fmt.Errorf("no free port from %d to %d: %w", firstPort, firstPort+portCount-1, err)
}

func reserve(number int) (*Port, error) {
	address := net.JoinHostPort("127.0.0.1", strconv.Itoa(number))
	claim, err := net.ListenPacket("udp", address)
	if err != nil {
		return nil, err
	}
	if err := tryBind(number); err != nil {
		_ = claim.Close()
		return nil, err
	}
	return &Port{Number: number, Address: address, claim: claim}, nil
}

// tryBind fails if something listens on the port. It does not listen itself: a process that is being started
// has a copy of the socket for a moment, which would keep the port from its new owner.
func tryBind(number int) error {
	syscall.ForkLock.RLock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return err
	}
	return errors.Join(syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Port: number, Addr: [4]byte{127, 0, 0, 1}}), syscall.Close(fd))
}

// Close ends the reservation.
func (p *Port) Close() error { return p.claim.Close() }
