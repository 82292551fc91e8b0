package opmsg_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"

	"github.com/klauspost/compress/zstd"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/wiremessage"

	"github.com/mongoroute/mongoroute/opmsg"
)

const compressedHeaderSize = 25

func eachCompressor(t *testing.T, test func(t *testing.T, c opmsg.Compressor, message []byte)) {
	message := opmsg.AppendMsg(nil, 7, 0, 0, bsoncore.NewDocumentBuilder().AppendBinary("b", 0, bytes.Repeat([]byte("abc"), 100_000)).Build())
	for c := opmsg.Noop; c <= opmsg.Zstd; c++ {
		t.Run(c.String(), func(t *testing.T) { test(t, c, message) })
	}
}

func inflated(message []byte) ([]byte, error) {
	c, err := opmsg.ParseCompressed(message)
	if err != nil {
		return nil, err
	}
	return c.AppendInflated(nil)
}

func TestCompressionAgreesWithTheDriversBothWays(t *testing.T) {
	eachCompressor(t, func(t *testing.T, c opmsg.Compressor, message []byte) {
		payload := message[opmsg.HeaderSize:]
		options := driver.CompressionOpts{Compressor: wiremessage.CompressorID(c), ZlibLevel: 6, ZstdLevel: 6, UncompressedSize: int32(len(payload))}
		got, err := driver.DecompressPayload(opmsg.AppendCompressed(nil, message, c, -1)[compressedHeaderSize:], options)
		if err != nil || !bytes.Equal(got, payload) {
			t.Errorf("the driver cannot read ours: %v", err)
		}
		theirs, _ := driver.CompressPayload(payload, options)
		got, err = inflated(frame(wiremessage.OpCompressed, word(2013), word(options.UncompressedSize), []byte{byte(c)}, theirs))
		if err != nil || !bytes.Equal(got, message) {
			t.Errorf("we cannot read the driver's: %v", err)
		}
	})
}

// PyMongo's usual decoder refuses a frame that does not.
func TestEveryZstdFrameStatesItsSize(t *testing.T) {
	for _, padding := range []int{0, 200, 300, 5 << 20} {
		message := opmsg.AppendMsg(nil, 7, 0, 0, bsoncore.NewDocumentBuilder().AppendBinary("b", 0, make([]byte, padding)).Build())
		var header zstd.Header
		err := header.Decode(opmsg.AppendCompressed(nil, message, opmsg.Zstd, -1)[compressedHeaderSize:])
		if size := len(message) - opmsg.HeaderSize; err != nil || !header.HasFCS || header.FrameContentSize != uint64(size) {
			t.Errorf("a frame of %d bytes states %d: %v", size, header.FrameContentSize, err)
		}
	}
}

func TestAnUnknownCompressorIsNeitherWrittenNorRead(t *testing.T) {
	message := opmsg.AppendMsg(nil, 7, 0, 0, doc("ping", 1))
	if got := opmsg.AppendCompressed(nil, message, opmsg.Zstd+1, -1); !bytes.Equal(got, message) {
		t.Errorf("got %x", got)
	}
	wrapped := opmsg.AppendCompressed(nil, message, opmsg.Noop, -1)
	wrapped[compressedHeaderSize-1] = 4
	refused, err := opmsg.ParseCompressed(wrapped)
	if !errors.Is(err, opmsg.ErrMalformed) || refused.Header.RequestID != 7 {
		t.Errorf("got %+v, %v", refused.Header, err)
	}
	for _, c := range []opmsg.Compressed{refused, {}} {
		if got, err := c.AppendInflated(nil); err == nil || len(got) != 0 {
			t.Errorf("%+v inflated to %x, %v", c, got, err)
		}
	}
}

func TestAFalseUncompressedSizeIsRefused(t *testing.T) {
	eachCompressor(t, func(t *testing.T, c opmsg.Compressor, message []byte) {
		compressed, size := opmsg.AppendCompressed(nil, message, c, -1), len(message)-opmsg.HeaderSize
		for _, stated := range []int{-1, 0, 10, size - 1, size + 1, opmsg.MaxMessageSize} {
			binary.LittleEndian.PutUint32(compressed[20:], uint32(stated))
			if _, err := inflated(compressed); !errors.Is(err, opmsg.ErrMalformed) {
				t.Errorf("%d stated for %d: %v", stated, size, err)
			}
		}
	})
}
