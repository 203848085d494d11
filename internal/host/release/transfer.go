package release

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/source/fetch"
)

const (
	// maxResumes bounds the attempts in a row that bring no new byte.
	maxResumes       = 3
	progressInterval = 2 * time.Second
)

// stallTime is how long a transfer may be silent. Tests shorten it.
var stallTime = 10 * time.Second

// transfer reads a URL to its end, and resumes after a stall or a lost connection.
type transfer struct {
	ctx    context.Context
	client *fetch.Client
	url    *url.URL
	log    *zap.Logger

	body   io.ReadCloser
	cancel context.CancelFunc
	// offset counts the bytes delivered so far, and skip those that the current reply repeats.
	offset, skip, size int64
	resumes            int
	backoff            await.Backoff
	lastLogged         time.Time
}

func (t *transfer) Read(p []byte) (int, error) {
	for {
		n, err := t.read(p)
		if n > 0 {
			t.offset, t.resumes, t.backoff = t.offset+int64(n), 0, await.Backoff{}
			t.progress()
		}
		if err == nil || errors.Is(err, io.EOF) {
			return n, err
		}
		t.close()
		t.resumes++
		if t.offset == 0 || t.resumes > maxResumes || !await.Sleep(t.ctx, t.backoff.Failed(err)) {
			return n, err
		}
		t.log.Warn("resuming the download", zap.Int64("offset", t.offset), zap.String("reason", err.Error()))
		if n > 0 {
			return n, nil
		}
	}
}

func (t *transfer) read(p []byte) (int, error) {
	if t.body == nil {
		if err := t.open(); err != nil {
			return 0, err
		}
	}
	if t.skip > 0 {
		p = p[:min(int64(len(p)), t.skip)]
	}
	stall := time.AfterFunc(stallTime, t.cancel)
	n, err := t.body.Read(p)
	if !stall.Stop() {
		err = fmt.Errorf("no data for %s", stallTime)
	}
	if t.skip > 0 {
		t.skip, n = t.skip-int64(n), 0
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s: %w", settings.Shown(t.url), err)
	}
	return n, err
}

func (t *transfer) open() error {
	ctx, cancel := context.WithCancel(t.ctx)
	resp, err := t.client.Get(ctx, t.url, t.offset)
	if err != nil {
		cancel()
		return err
	}
	t.body, t.cancel, t.skip = resp.Body, cancel, 0
	if resp.ContentRange == "" { // the server cannot resume
		t.skip, t.size = t.offset, resp.Size
	} else if !strings.HasPrefix(resp.ContentRange, fmt.Sprintf("bytes %d-", t.offset)) {
		return fmt.Errorf("%s: resumed at the wrong place", settings.Shown(t.url))
	}
	return nil
}

func (t *transfer) close() {
	if t.body != nil {
		t.body.Close()
		t.cancel()
		t.body = nil
	}
}

func (t *transfer) progress() {
	if time.Since(t.lastLogged) < progressInterval {
		return
	}
	t.lastLogged = time.Now()
	done := fmt.Sprintf("%d MiB", t.offset>>20)
	if t.size > 0 {
		done = fmt.Sprintf("%d of %d MiB, %d%%", t.offset>>20, t.size>>20, 100*t.offset/t.size)
	}
	t.log.Info("downloading " + settings.Shown(t.url) + ": " + done)
}
