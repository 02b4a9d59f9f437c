package logscan

import (
	"bufio"
	"compress/bzip2"
	"compress/gzip"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
)

const (
	// readSize keeps the text in the processor's cache between reading and searching.
	readSize  = 128 << 10
	sniffSize = 4 << 10
	// maxLayers bounds compression within compression, which can be made endless.
	maxLayers = 4
)

// unreadable are the formats that are refused, by the shape of their first bytes other than zero.
var unreadable = []struct{ shape, format, command string }{
	{"\x28\xb5\x2f\xfd", "zstd", "zstd -dc"},
	{"\xfd7zXZ\x00", "xz", "xz -dc"},
	{"PK\x03\x04", "zip", "unzip -p"},
	{"LPKSHHRH", "systemd journal", "journalctl --file"},
	{"\xff\xfe\x00\x00", "UTF-32", "iconv -f UTF-32 -t UTF-8"},
	{"\xfe\xff\x00\x00", "UTF-32", "iconv -f UTF-32 -t UTF-8"},
	{"?\x00?\x00?\x00", "UTF-16 without a byte order mark", "iconv -f UTF-16LE -t UTF-8"},
}

// decode returns r as uncompressed UTF-8 whose lines end in a line feed.
func decode(r io.Reader) (_ *bufio.Reader, err error) {
	for range maxLayers + 1 {
		in := bufio.NewReaderSize(r, readSize)
		peeked, _ := in.Peek(sniffSize) // an error comes again with the next read
		head := string(peeked)
		for _, u := range unreadable {
			if hasShape(strings.TrimLeft(head, "\x00"), u.shape) {
				return nil, fmt.Errorf("its format is %s: pipe it in from `%s`", u.format, u.command)
			}
		}
		switch {
		case hasShape(head, "\x1f\x8b"):
			if r, err = gzip.NewReader(in); err != nil {
				return nil, fmt.Errorf("reading the gzip header: %w", err)
			}
		case hasShape(head, "BZh?1AY&SY"):
			r = bzip2.NewReader(in)
		case hasAnyPrefix(head, "\xff\xfe", "\xfe\xff"):
			r = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().Reader(in)
		case !strings.Contains(head, "\n") && strings.Contains(strings.TrimRight(head, "\r"), "\r"):
			return bufio.NewReaderSize(returnsAsFeeds{in}, readSize), nil
		default:
			return in, nil
		}
	}
	return nil, fmt.Errorf("more than %d layers of compression and encoding", maxLayers)
}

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
