// Package snapfile reads and writes the framing of snapshots and backups. It never decodes a record, and it opens no files.
//
// A snapshot is the magic, the format as four big-endian bytes, the records, a zero byte, and the SHA-256 of all that.
// A record is its kind as one byte, its length as four big-endian bytes, and its data. Kinds start at 1.
package snapfile

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
)

// Magic is the start of every snapshot.
const Magic = "RUCHSNAP"

const (
	fileHeaderBytes   = len(Magic) + 4
	recordHeaderBytes = 1 + 4
	kindEnd           = 0
	bufferBytes       = 64 << 10
)

// Section yields the records of one kind, each of which need be valid only until the next is yielded.
// In a slice of sections, the first has kind 1.
type Section = iter.Seq[[]byte]

// Size returns how many bytes Write would write.
func Size(sections []Section) uint64 {
	size := uint64(fileHeaderBytes + 1 + sha256.Size)
	for _, section := range sections {
		for record := range section {
			size += uint64(recordHeaderBytes + len(record))
		}
	}
	return size
}

// SizeOfRecords returns how many bytes Write would add for so many records, whose data has this size in all.
func SizeOfRecords(count, bytes int64) uint64 {
	return uint64(recordHeaderBytes*count + bytes)
}

// Write writes a snapshot, and returns the checksum that ends it.
func Write(w io.Writer, format uint32, sections []Section) (checksum []byte, err error) {
	hash := sha256.New()
	out := bufio.NewWriterSize(io.MultiWriter(w, hash), bufferBytes)
	// A bufio.Writer keeps its first error, and returns it from every later write.
	_, _ = out.Write(binary.BigEndian.AppendUint32([]byte(Magic), format))
	header := make([]byte, recordHeaderBytes)
	for i, section := range sections {
		for record := range section {
			header[0] = byte(i + 1)
			binary.BigEndian.PutUint32(header[1:], uint32(len(record)))
			_, _ = out.Write(header)
			if _, err := out.Write(record); err != nil {
				return nil, err
			}
		}
	}
	if err := errors.Join(out.WriteByte(kindEnd), out.Flush()); err != nil {
		return nil, err
	}
	checksum = hash.Sum(nil)
	_, err = w.Write(checksum)
	return checksum, err
}

// Read passes a snapshot's format to checkFormat and each record to load, and then verifies the checksum.
// So load may be given damaged data, and its work must be discarded if Read fails. It must not keep data.
func Read(r io.Reader, checkFormat func(uint32) error, load func(kind int, data []byte) error) error {
	hash, buffered := sha256.New(), bufio.NewReaderSize(r, bufferBytes)
	in := io.TeeReader(buffered, hash)
	header := make([]byte, fileHeaderBytes)
	if _, err := io.ReadFull(in, header); err != nil && !isTruncated(err) {
		return err
	} else if err != nil || !bytes.HasPrefix(header, []byte(Magic)) {
		return errors.New("it is not a Ruche backup or snapshot")
	}
	if err := checkFormat(binary.BigEndian.Uint32(header[len(Magic):])); err != nil {
		return err
	}
	if err := readRecords(in, load); isTruncated(err) {
		return errors.New("it is damaged: it ends too soon")
	} else if err != nil {
		return fmt.Errorf("it is damaged: %w", err)
	}
	if rest, err := io.ReadAll(io.LimitReader(buffered, sha256.Size+1)); err != nil || !bytes.Equal(rest, hash.Sum(nil)) {
		return errors.Join(errors.New("it is damaged: its checksum does not match"), err)
	}
	return nil
}

func isTruncated(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func readRecords(in io.Reader, load func(kind int, data []byte) error) error {
	var (
		header [recordHeaderBytes]byte
		data   bytes.Buffer
	)
	for {
		if _, err := io.ReadFull(in, header[:1]); err != nil || header[0] == kindEnd {
			return err
		}
		if _, err := io.ReadFull(in, header[1:]); err != nil {
			return err
		}
		// A cap on the length could make a saved snapshot impossible to restore.
		// The buffer grows only as bytes arrive, so a damaged length costs little.
		data.Reset()
		if _, err := io.CopyN(&data, in, int64(binary.BigEndian.Uint32(header[1:]))); err != nil {
			return err
		}
		if err := load(int(header[0]), data.Bytes()); err != nil {
			return err
		}
	}
}
