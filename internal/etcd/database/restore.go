package database

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"nodeagent/internal/backups"
)

// RestoredKey holds the value of ETCD_RESTORE that the cluster was last restored for.
const RestoredKey = "/nodeagent/restored"

// HistoryKey holds the backups.Mark of each other one-time request that has acted, with spaces between them.
const HistoryKey = "/nodeagent/restored-earlier"

// Restores returns the marks of the requests that a value of RestoredKey or HistoryKey records.
func Restores(key string, value []byte) []string {
	if key == RestoredKey && len(value) > 0 {
		return []string{backups.RestoreMark(string(value))}
	}
	return strings.Fields(string(value))
}

// RevisionBump returns how far a restore must raise the revision of the database at path.
//
// Clients hold caches that are newer than the restored data. The new revision must pass any that they can have seen,
// including those after an earlier restore of the same snapshot, so it is at least the time in microseconds.
func RevisionBump(path string, now time.Time) (bump int64, err error) {
	const least = 1e9
	err = with(path, true, func(tx *bbolt.Tx) error {
		bump = max(least, now.UnixMicro()-lastRevision(tx))
		return nil
	})
	return bump, err
}

// BumpRevision does what etcdutl's --bump-revision and --mark-compacted do, for a tool that lacks them.
func BumpRevision(path string, bump int64) error {
	return with(path, false, func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucketIfNotExists(metaBucket)
		if err != nil {
			return err
		}
		revision := lastRevision(tx) + bump
		return errors.Join(Put(tx, revision, RestoredKey, nil),
			meta.Put([]byte("scheduledCompactRev"), revisionKey(revision)),
			meta.Put([]byte("finishedCompactRev"), revisionKey(revision)))
	})
}

// MarkRestored stores request at RestoredKey and history at HistoryKey, and drops the snapshot's alarms.
//
// No tool of etcd's can do either, and neither can wait until etcd runs: other masters read the keys as soon as the
// member answers, and would restore a second time without them.
func MarkRestored(path, request string, history []string) error {
	return with(path, false, func(tx *bbolt.Tx) error {
		if tx.Bucket(alarmBucket) != nil {
			if err := tx.DeleteBucket(alarmBucket); err != nil {
				return err
			}
		}
		last := lastRevision(tx)
		return errors.Join(Put(tx, last+1, HistoryKey, []byte(strings.Join(history, " "))),
			Put(tx, last+2, RestoredKey, []byte(request)))
	})
}

// Get returns the newest value of a key and its revision. The value is nil if the key does not exist.
func Get(path, key string) (value []byte, revision int64, err error) {
	err = with(path, true, func(tx *bbolt.Tx) error {
		bucket := tx.Bucket(keyBucket)
		if bucket == nil {
			return nil
		}
		cursor := bucket.Cursor()
		for at, record := cursor.Last(); at != nil; at, record = cursor.Prev() {
			if isOfAnotherKey(record, key) {
				continue
			}
			kv, err := decode(at, record)
			if err == nil { // The record of a deletion has no value.
				value, revision = bytes.Clone(kv.Value), kv.ModRevision
			}
			return err
		}
		return nil
	})
	return value, revision, err
}

// isOfAnotherKey decodes only a record's first field, which is its key, so that a search does not copy every value.
// It is false for a damaged record.
func isOfAnotherKey(record []byte, key string) bool {
	var first wrapperspb.BytesValue
	err := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(record, &first)
	return err == nil && string(first.Value) != key
}

// RestoresIn returns the Restores that Read would, without reading the other keys' values.
func RestoresIn(path string) (marks []string, _ error) {
	for _, key := range []string{RestoredKey, HistoryKey} {
		value, _, err := Get(path, key)
		if err != nil {
			return nil, err
		}
		marks = append(marks, Restores(key, value)...)
	}
	return marks, nil
}

// Set stores a key at the next revision of a restored database.
func Set(path, key string, value []byte) error {
	return with(path, false, func(tx *bbolt.Tx) error { return Put(tx, lastRevision(tx)+1, key, value) })
}

// Put stores a key at a revision, as etcd does.
func Put(tx *bbolt.Tx, revision int64, key string, value []byte) error {
	bucket, err := tx.CreateBucketIfNotExists(keyBucket)
	if err != nil {
		return err
	}
	record, err := proto.Marshal(&mvccpb.KeyValue{
		Key: []byte(key), Value: value, CreateRevision: revision, ModRevision: revision, Version: 1,
	})
	if err != nil {
		return err
	}
	return bucket.Put(revisionKey(revision), record)
}

func lastRevision(tx *bbolt.Tx) int64 {
	if bucket := tx.Bucket(keyBucket); bucket != nil {
		if last, _ := bucket.Cursor().Last(); last != nil {
			return int64(binary.BigEndian.Uint64(last))
		}
	}
	return 0
}

func revisionKey(revision int64) []byte {
	return binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(nil, uint64(revision)), '_'), 0)
}
