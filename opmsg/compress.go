package opmsg

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/wiremessage"
)

// Compressor is the algorithm of an OP_COMPRESSED.
type Compressor uint8

// The compressors, by their ids on the wire.
const (
	Noop   = Compressor(wiremessage.CompressorNoOp)
	Snappy = Compressor(wiremessage.CompressorSnappy)
	Zlib   = Compressor(wiremessage.CompressorZLib)
	Zstd   = Compressor(wiremessage.CompressorZstd)
)

var compressorNames = []string{Noop: "noop", Snappy: "snappy", Zlib: "zlib", Zstd: "zstd"}

// String returns the name that handshakes use.
func (c Compressor) String() string {
	if int(c) < len(compressorNames) {
		return compressorNames[c]
	}
	return fmt.Sprintf("compressor %d", uint8(c))
}

// ParseCompressor is the inverse of String.
func ParseCompressor(name string) (Compressor, bool) {
	i := slices.Index(compressorNames, name)
	return Compressor(max(i, 0)), i >= 0
}

// Compressed is a parsed OP_COMPRESSED.
type Compressed struct {
	// Header is that of the message inside. Its Length is only the sender's word
	// until AppendInflated has succeeded.
	Header     Header
	Compressor Compressor
	data       []byte
}

// ParseCompressed parses an OP_COMPRESSED without inflating it.
func ParseCompressed(message []byte) (Compressed, error) {
	f := fieldsOf(message, OpCompressed)
	var c Compressed
	c.Header, _ = ParseHeader(message)
	c.Header.OpCode = OpCode(read(&f, wiremessage.ReadCompressedOriginalOpCode, "the original opcode"))
	size := read(&f, wiremessage.ReadCompressedUncompressedSize, "the uncompressed size")
	c.Compressor = Compressor(read(&f, wiremessage.ReadCompressedCompressorID, "the compressor"))
	c.data = f.rest
	c.Header.Length = 0
	switch {
	case f.err != nil:
	case size < 0 || size > MaxMessageSize-HeaderSize:
		f.fail("the uncompressed size %d is not between 0 and %d", size, MaxMessageSize-HeaderSize)
	case c.Header.OpCode == OpCompressed:
		f.fail("OP_COMPRESSED inside OP_COMPRESSED")
	case c.Compressor > Zstd:
		f.fail("unknown %v", c.Compressor)
	default:
		c.Header.Length = size + HeaderSize
	}
	return c, f.err
}

// AppendInflated appends the message inside to dst. It never inflates beyond the stated size.
func (c Compressed) AppendInflated(dst []byte) ([]byte, error) {
	if c.Header.Length < HeaderSize || c.Header.Length > MaxMessageSize {
		return dst, malformed("no message inflates to %d bytes", c.Header.Length)
	}
	start, end := len(dst), len(dst)+int(c.Header.Length)
	dst = wiremessage.AppendHeader(slices.Grow(dst, end-start), c.Header.Length, c.Header.RequestID, c.Header.ResponseTo, wiremessage.OpCode(c.Header.OpCode))
	if !inflate(c.Compressor, dst[len(dst):end:end], c.data) {
		return dst[:start], malformed("the %v data do not inflate to the stated %d bytes", c.Compressor, c.Header.Length-HeaderSize)
	}
	return dst[:end], nil
}

// inflate reports whether src fills dst exactly.
func inflate(c Compressor, dst, src []byte) bool {
	switch c {
	case Snappy:
		if n, err := s2.DecodedLen(src); err != nil || n != len(dst) {
			return false
		}
		_, err := s2.Decode(dst, src)
		return err == nil
	case Zlib:
		return inflateZlib(dst, src)
	case Zstd:
		d := zstdDecoders.Get().(*zstd.Decoder)
		out, err := d.DecodeAll(src, dst[:0])
		zstdDecoders.Put(d)
		return err == nil && len(out) == len(dst) && copy(dst, out) == len(dst)
	}
	return len(src) == copy(dst, src) && len(src) == len(dst)
}

// Each caller gets a coder of its own, so none waits for another's long message. The collector frees those that go unused.
var (
	zstdDecoders = sync.Pool{New: func() any {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)) // the options are valid
		return d
	}}
	zstdEncoders = sync.Pool{New: func() any {
		// Only as a single segment does a short frame state its size, which some drivers need.
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithZeroFrames(true), zstd.WithSingleSegment(true))
		return e
	}}
	zlibReaders sync.Pool
	zlibWriters [zlib.BestCompression + 2]sync.Pool // by level, from -1
)

func inflateZlib(dst, src []byte) bool {
	var err error
	r, reused := zlibReaders.Get().(io.Reader)
	if reused {
		err = r.(zlib.Resetter).Reset(bytes.NewReader(src), nil)
	} else {
		r, err = zlib.NewReader(bytes.NewReader(src))
	}
	if err != nil {
		return false
	}
	defer zlibReaders.Put(r)
	if _, err := io.ReadFull(r, dst); err != nil {
		return false
	}
	n, err := r.Read(make([]byte, 1)) // this also checks the checksum
	return n == 0 && errors.Is(err, io.EOF)
}

// AppendCompressed appends a whole message, wrapped in an OP_COMPRESSED, to
// dst. A level of -1 is the compressor's default. Only Zlib has others, from 0
// to 9. The message is appended as it is if c is unknown, or if it would grow
// beyond MaxMessageSize.
func AppendCompressed(dst, message []byte, c Compressor, level int) []byte {
	_, requestID, responseTo, op, payload, _ := wiremessage.ReadHeader(message)
	start, dst := wiremessage.AppendHeaderStart(dst, requestID, responseTo, wiremessage.OpCompressed)
	dst = wiremessage.AppendCompressedOriginalOpCode(dst, op)
	dst = wiremessage.AppendCompressedUncompressedSize(dst, int32(len(payload)))
	dst = wiremessage.AppendCompressedCompressorID(dst, wiremessage.CompressorID(c))
	dst = deflate(dst, payload, c, level)
	if c > Zstd || len(dst[start:]) > MaxMessageSize {
		return append(dst[:start], message...)
	}
	return endMessage(dst, start)
}

func deflate(dst, src []byte, c Compressor, level int) []byte {
	switch c {
	case Snappy:
		dst = slices.Grow(dst, s2.MaxEncodedLen(len(src)))
		return dst[:len(dst)+len(s2.EncodeSnappy(dst[len(dst):cap(dst)], src))]
	case Zlib:
		return deflateZlib(dst, src, min(max(level, zlib.DefaultCompression), zlib.BestCompression))
	case Zstd:
		e := zstdEncoders.Get().(*zstd.Encoder)
		dst = e.EncodeAll(src, dst)
		zstdEncoders.Put(e)
		return dst
	}
	return append(dst, src...)
}

// deflateZlib ignores errors: the level is valid, and a bytes.Buffer has none.
func deflateZlib(dst, src []byte, level int) []byte {
	out, writers := bytes.NewBuffer(dst), &zlibWriters[level+1]
	w, reused := writers.Get().(*zlib.Writer)
	if reused {
		w.Reset(out)
	} else {
		w, _ = zlib.NewWriterLevel(out, level)
	}
	_, _ = w.Write(src)
	_ = w.Close()
	w.Reset(nil)
	writers.Put(w)
	return out.Bytes()
}
