package archivedb

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"

	"github.com/ruchehq/ruche/internal/archive"
)

// progressBytes is how much of the archive a check reads between two reports.
const progressBytes = 256 << 10

// Check queues a checkpoint, and returns a function that the caller must then call once. That reads all of the checkpoint
// from the files, past the DB's cache, and compares the entries with their totals. Damage fails the DB.
//
// It calls progress as it goes, which may pause it, or end it by returning an error.
func (d *DB) Check(hash archive.Hash) func(progress func(done, total int64) error) error {
	wait := d.Checkpoint()
	d.users.Add(1)
	return func(progress func(done, total int64) error) error {
		defer d.users.Done()
		dir, err := wait()
		if err == nil {
			err = d.checkFolder(dir, hash, progress)
		}
		return errors.Join(err, d.files.RemoveAll(dir))
	}
}

func (d *DB) checkFolder(dir string, hash archive.Hash, progress func(done, total int64) error) (err error) {
	options := d.readOnlyOptions()
	options.CacheSize = 1 << 20
	db, err := pebble.Open(dir, options)
	if err != nil {
		return err
	}
	defer db.Close()
	defer archive.Recover(&err)
	must := func(err error) {
		if err != nil {
			d.abort(fmt.Errorf("the archive fails its check: %w", err))
		}
	}
	stored, err := readSummary(db)
	must(err)
	it, err := db.NewIter(&pebble.IterOptions{UpperBound: summaryKey})
	must(err)
	defer it.Close()
	names, err := d.files.List(dir)
	must(err)
	// A scan of the entries would leave out the filters, and whatever later writes have replaced.
	fileBytes, checked := db.Metrics().Total().TablesSize, int64(0)
	total := fileBytes + stored.Totals.Size()
	for _, name := range names {
		if err := progress(min(checked, fileBytes), total); err != nil {
			return err
		}
		size, err := d.checkFile(filepath.Join(dir, name))
		must(err)
		checked += size
	}
	var (
		found   archive.Totals
		entries []archive.Entry
	)
	unreported := progressBytes
	for valid := it.First(); valid; valid = it.Next() {
		if unreported >= progressBytes {
			if err := progress(fileBytes+found.Size(), total); err != nil {
				return err
			}
			unreported = 0
		}
		value, err := it.ValueAndErr()
		must(err)
		entries, err = decode(entries[:0], it.Key(), value)
		must(err)
		for _, e := range entries {
			found.Add(archive.Space(it.Key()[0]), e, hash)
		}
		unreported += len(it.Key()) + len(value)
	}
	must(it.Error())
	if found != stored.Totals {
		must(errors.New("its entries do not match their digest"))
	}
	return nil
}

func (d *DB) checkFile(path string) (size int64, err error) {
	file, err := d.files.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), File{filepath.Base(path), file}.Check()
}
