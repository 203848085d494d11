// Package database reads and prepares etcd's database file, in a snapshot or in a data directory that no etcd has open.
package database

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/encoding/protowire"

	"nodeagent/internal/config/kube"
	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/policy"
	"nodeagent/internal/text/pattern"
	"nodeagent/internal/text/proto"
)

// File is where a member directory has the database.
const File = "/snap/db"

// The bucket key maps revisions to messages with these fields. A revision is
// two numbers with a _ between, and a t after it if the key was deleted.
const (
	keyField protowire.Number = iota + 1
	createdField
	modifiedField
	versionField
	valueField

	revisionSize = 17
)

var keyBucket, metaBucket, alarmBucket = []byte("key"), []byte("meta"), []byte("alarm")

// A snapshot is a database, which is whole pages, and then its checksum.
const sector = 512

// Verify checks that a snapshot is whole, and returns its checksum.
func Verify(snapshot string) (string, error) {
	file, err := os.Open(snapshot)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() || info.Size()%sector != sha256.Size {
		return "", errors.New("it is cut short, or is no snapshot of etcd: it does not end in a checksum")
	}
	sum := sha256.New()
	if _, err := io.CopyN(sum, file, info.Size()-sha256.Size); err != nil {
		return "", err
	}
	stated, err := io.ReadAll(file)
	if err == nil && !bytes.Equal(stated, sum.Sum(nil)) {
		err = errors.New("it is damaged: its checksum does not match")
	}
	return fmt.Sprintf("%.8x", stated), err
}

// ErrInUse says that an etcd has the database open.
var ErrInUse = berrors.ErrTimeout

// with opens a database. bbolt trusts its file, so a damaged one makes it fault or panic.
func with(path string, readOnly bool, do func(*bbolt.Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%s is damaged: %v", path, fault)
		}
	}()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: readOnly, Timeout: time.Millisecond})
	if err != nil {
		return fmt.Errorf("%s cannot be opened as etcd's database: %w", path, err)
	}
	defer db.Close()
	if readOnly {
		return db.View(do)
	}
	return db.Update(do)
}

var uid = pattern.Lazy(`[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// Read finds what a database shows of its cluster. prefix is the API server's.
func Read(path, prefix string) (policy.Contents, error) {
	c := policy.Contents{Samples: pki.Samples{}}
	prefix = strings.TrimSuffix(prefix, "/")
	err := with(path, true, func(tx *bbolt.Tx) error {
		c.Etcd = minorOf(tx)
		return Each(tx, func(key string, value []byte) {
			c.Samples.Add(prefix, key, value)
			path := strings.TrimPrefix(key, prefix)
			if strings.HasPrefix(path, "/minions/") {
				c.Minor = max(c.Minor, kubeletMinor(value))
			}
			if strings.HasPrefix(path, "/configmaps/kube-system/"+plan.NewClusterPrefix) {
				c.NewCluster = path[strings.LastIndex(path, "/")+1:]
			}
			if key == RestoredKey || key == HistoryKey {
				c.Restores = append(c.Restores, Restores(key, value)...)
			}
			switch path {
			case "/namespaces/kube-system":
				c.Cluster = string(uid().Find(value))
				if c.Cluster == "" { // it is encrypted, and as good as never rewritten
					c.Cluster = fmt.Sprintf("%.16x", sha256.Sum256(value))
				}
			case "/configmaps/kube-system/kube-root-ca.crt":
				c.Authorities = append(c.Authorities, pki.CertsIn(value).IDs()...)
			case "/configmaps/kube-system/extension-apiserver-authentication":
				// This has every authority since the first, and then the aggregation layer's.
				clients, _, _ := bytes.Cut(value, []byte("requestheader-"))
				c.Authorities = append(c.Authorities, pki.CertsIn(clients).IDs()...)
			}
		})
	})
	return c, err
}

// Minor returns the minor version of the cluster that last wrote a database, or 0 if that had yet to agree on one.
func Minor(path string) (minor int, err error) {
	err = with(path, true, func(tx *bbolt.Tx) error {
		minor = minorOf(tx)
		return nil
	})
	return minor, err
}

var clusterBucket, versionKey = []byte("cluster"), []byte("clusterVersion")

func minorOf(tx *bbolt.Tx) int {
	if tx.Bucket(clusterBucket) == nil {
		return 0
	}
	return policy.ParseEtcdRelease(string(tx.Bucket(clusterBucket).Get(versionKey))).Minor
}

// kubeletMinor reads a stored Node. It is 0 for one that is encrypted.
func kubeletMinor(value []byte) int {
	const object, status, nodeInfo, kubeletVersion = 2, 3, 7, 7
	message, _ := bytes.CutPrefix(value, []byte("k8s\x00"))
	version, _ := kube.ParseVersion(string(proto.Get(message, object, status, nodeInfo, kubeletVersion)))
	return version.Minor
}

// Each calls a function with the newest value of every key.
func Each(tx *bbolt.Tx, see func(key string, value []byte)) error {
	bucket := tx.Bucket(keyBucket)
	if bucket == nil {
		return errors.New("it is no database of etcd's")
	}
	seen, cursor := map[string]bool{}, bucket.Cursor()
	for revision, message := cursor.Last(); revision != nil; revision, message = cursor.Prev() {
		key := string(proto.Get(message, keyField))
		if !seen[key] && len(revision) == revisionSize {
			see(key, proto.Get(message, valueField))
		}
		seen[key] = true
	}
	return nil
}

// Put stores a key at a revision, as etcd does.
func Put(tx *bbolt.Tx, revision uint64, key string, value []byte) error {
	bucket, err := tx.CreateBucketIfNotExists(keyBucket)
	if err != nil {
		return err
	}
	return bucket.Put(revisionKey(revision), slices.Concat(
		proto.Text(keyField, key), proto.Number(createdField, revision), proto.Number(modifiedField, revision),
		proto.Number(versionField, 1), proto.Message(valueField, value)))
}

func revisionKey(revision uint64) []byte {
	return binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(nil, revision), '_'), 0)
}

// RestoredKey holds the request that a cluster was last restored at.
const RestoredKey = "/nodeagent/restored"

// HistoryKey holds the policy.RestoreMark of each earlier request, with spaces between them.
const HistoryKey = "/nodeagent/restored-earlier"

// Restores returns the marks of the requests that a value of RestoredKey or HistoryKey records.
func Restores(key string, value []byte) []string {
	if key == RestoredKey && len(value) > 0 {
		return []string{policy.RestoreMark(string(value))}
	}
	return strings.Fields(string(value))
}

// Prepare readies a copy of a database to be served again, with no alarm. history is for HistoryKey.
//
// Clients hold caches that are newer than the data. So the revision jumps past any
// that they can have seen, also since an earlier restore, and all before it counts
// as compacted. Each watch then fails, and its client lists everything anew.
func Prepare(path, request string, history []string, now time.Time) error {
	const leap = 1e9
	return with(path, false, func(tx *bbolt.Tx) error {
		last, _ := tx.Bucket(keyBucket).Cursor().Last()
		revision := uint64(now.UnixMicro())
		if last != nil {
			revision = max(revision, binary.BigEndian.Uint64(last)+leap)
		}
		meta, err := tx.CreateBucketIfNotExists(metaBucket)
		if err == nil && tx.Bucket(alarmBucket) != nil {
			err = tx.DeleteBucket(alarmBucket)
		}
		if err != nil {
			return err
		}
		return errors.Join(Put(tx, revision-1, HistoryKey, []byte(strings.Join(history, " "))),
			Put(tx, revision, RestoredKey, []byte(request)),
			meta.Put([]byte("scheduledCompactRev"), revisionKey(revision)),
			meta.Put([]byte("finishedCompactRev"), revisionKey(revision)))
	})
}

// Copy copies the database out of a snapshot or a data directory.
func Copy(to io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		_, err = io.CopyN(to, file, info.Size()-info.Size()%sector)
	}
	return err
}
