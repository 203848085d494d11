// Package firewall loads, compares and deletes the agent's own nftables table. It changes no other table.
package firewall

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"sync"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"nodeagent/internal/host/command"
	"nodeagent/internal/plan"
)

func ownTable() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: strings.TrimPrefix(plan.FirewallTable, "inet ")}
}

// ruleset is the agent's table as a kernel holds it, without the handles, which change at every load.
type ruleset struct {
	flags  uint32
	chains map[string]chain
}

type chain struct {
	header *nftables.Chain
	rules  [][]expr.Any
}

// readRuleset uses netlink, as running nft every few seconds would cost more than all else that an idle daemon does.
func readRuleset(options ...nftables.ConnOption) (ruleset, error) {
	set, own := ruleset{chains: map[string]chain{}}, ownTable()
	conn, err := nftables.New(append(options, nftables.AsLasting())...)
	if err != nil {
		return set, fmt.Errorf("cannot connect to nftables: %w", err)
	}
	defer conn.CloseLasting() //nolint:errcheck // nothing was written
	tables, tablesErr := conn.ListTablesOfFamily(own.Family)
	chains, chainsErr := conn.ListChainsOfTableFamily(own.Family)
	if err := errors.Join(tablesErr, chainsErr); err != nil {
		return set, fmt.Errorf("cannot list the kernel's nftables: %w", err)
	}
	for _, table := range tables {
		if table.Name == own.Name {
			set.flags = table.Flags
		}
	}
	for _, header := range chains {
		if header.Table.Name != own.Name {
			continue
		}
		rules, err := conn.GetRules(own, header)
		if err != nil {
			return set, fmt.Errorf("cannot list the rules of the chain %s: %w", header.Name, err)
		}
		c := chain{header: header}
		for _, rule := range rules {
			c.rules = append(c.rules, rule.Exprs)
		}
		set.chains[header.Name] = c
	}
	return set, nil
}

// compile returns what a kernel holds after nft has loaded a file. Only nft can translate its own language, so it
// loads the file into a new, empty network namespace, which the kernel removes afterwards.
func compile(ctx context.Context, nft string, file []byte) (ruleset, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, nft, "-f", "-")
	cmd.Stderr, cmd.SysProcAttr = &stderr, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return ruleset{}, fmt.Errorf("cannot run nft in a new network namespace: %w", err)
	}
	// nft is still waiting for its input. The open file keeps the namespace alive after nft has exited.
	namespace, openErr := os.Open(fmt.Sprintf("/proc/%d/ns/net", cmd.Process.Pid))
	if openErr == nil {
		defer namespace.Close()
	}
	_, writeErr := stdin.Write(file)
	if err := errors.Join(openErr, writeErr, stdin.Close(), cmd.Wait()); err != nil {
		return ruleset{}, fmt.Errorf("nft cannot load the firewall rules: %w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return readRuleset(nftables.WithNetNSFd(int(namespace.Fd())))
}

// Comparer compares the kernel's rules with a rules file. It runs nft only when the file has changed.
// Its zero value is ready for use.
type Comparer struct {
	mu       sync.Mutex
	file     []byte
	compiled ruleset
}

// Differs reports whether the agent's table in the kernel differs in any way from what file would load.
func (c *Comparer) Differs(ctx context.Context, nft string, file []byte) (bool, error) {
	loaded, err := readRuleset()
	if err != nil {
		return false, err
	}
	if len(loaded.chains) == 0 { // the usual case at boot, which need not wait for nft
		return true, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !bytes.Equal(c.file, file) {
		compiled, err := compile(ctx, nft, file)
		if err != nil {
			return false, err
		}
		c.file, c.compiled = bytes.Clone(file), compiled
	}
	return !reflect.DeepEqual(loaded, c.compiled), nil
}

// Loaded reports whether the kernel has any chain in the agent's table.
func Loaded() (bool, error) {
	loaded, err := readRuleset()
	return len(loaded.chains) > 0, err
}

// Drop deletes the agent's table, if it exists.
func Drop() error {
	conn, err := nftables.New()
	if err == nil {
		conn.DelTable(conn.AddTable(ownTable())) // adding it first makes a missing table no error
		err = conn.Flush()
	}
	if err != nil {
		return fmt.Errorf("cannot delete the nftables table %s: %w", plan.FirewallTable, err)
	}
	return nil
}

// Load loads the agent's rules file.
func Load(ctx context.Context, nft string) error {
	_, err := command.Run(ctx, nft, "-f", plan.Firewall)
	return err
}
