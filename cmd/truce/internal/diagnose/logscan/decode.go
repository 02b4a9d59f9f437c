package logscan

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const (
	// readSize keeps the text in the processor's cache between reading and searching.
	readSize  = 128 << 10
	sniffSize = 4 << 10
	// maxLayers bounds compression within compression, which can be made endless.
	maxLayers = 4
)

var unreadable = []struct{ magic, format, command string }{
	{"\x28\xb5\x2f\xfd", "zstd", "zstd -dc"},
	{"\xfd7zXZ\x00", "xz", "xz -dc"},
	{"PK\x03\x04", "zip", "unzip -p"},
	{"LPKSHHRH", "systemd journal", "journalctl --file"},
}

// decode returns r as uncompressed UTF-8 whose lines end in a line feed.
func decode(r io.Reader) (*bufio.Reader, error) {
	for range maxLayers + 1 {
		in := bufio.NewReaderSize(r, readSize)
		head, err := in.Peek(sniffSize)
		if err != nil && !errors.Is(err, io.EOF) {
			// Peek has consumed the error. What came before it is still worth reading.
			in = bufio.NewReaderSize(io.MultiReader(bytes.NewReader(head), failing{err}), readSize)
		}
		for _, u := range unreadable {
			if bytes.HasPrefix(head, []byte(u.magic)) {
				return nil, fmt.Errorf("this is a %s file: pipe it in from `%s`", u.format, u.command)
			}
		}
		switch {
		case bytes.HasPrefix(head, []byte("\x1f\x8b")):
			if r, err = gzip.NewReader(in); err != nil {
				return nil, fmt.Errorf("reading the gzip header: %w", err)
			}
		case len(head) > 10 && string(head[:3]) == "BZh" && string(head[4:10]) == "1AY&SY":
			r = bzip2.NewReader(in)
		case bytes.HasPrefix(head, []byte("\xff\xfe\x00\x00")), bytes.HasPrefix(head, []byte("\x00\x00\xfe\xff")):
			r = utf32.UTF32(utf32.LittleEndian, utf32.UseBOM).NewDecoder().Reader(in)
		case bytes.HasPrefix(head, []byte("\xff\xfe")), mostlyZero(head, 1):
			r = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().Reader(in)
		case bytes.HasPrefix(head, []byte("\xfe\xff")), mostlyZero(head, 0):
			r = unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewDecoder().Reader(in)
		case bytes.IndexByte(head, '\n') < 0 && bytes.IndexByte(bytes.TrimRight(head, "\r"), '\r') >= 0:
			return bufio.NewReaderSize(returnsAsFeeds{in}, readSize), nil
		default:
			return in, nil
		}
	}
	return nil, fmt.Errorf("more than %d layers of compression and encoding", maxLayers)
}

// mostlyZero recognises UTF-16 without a byte order mark: in Latin text one
// byte of each pair, the one at offset, is zero and the other is not.
func mostlyZero(head []byte, offset int) bool {
	pairs := 0
	for i := 0; i+1 < len(head); i += 2 {
		if head[i+offset] == 0 && head[i+1-offset] != 0 {
			pairs++
		}
	}
	return pairs > len(head)/4
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

type returnsAsFeeds struct{ io.Reader }

func (r returnsAsFeeds) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	for i, c := range p[:n] {
		if c == '\r' {
			p[i] = '\n'
		}
	}
	return n, err
}
