package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose"
	"github.com/truce-k8s/truce/cmd/truce/internal/diagnose/logscan"
	"github.com/truce-k8s/truce/cmd/truce/internal/history"
	"github.com/truce-k8s/truce/internal/safe"
)

// maxHistory bounds memory: every version is held until the oldest is known.
const maxHistory = 1000

type historyCommand struct {
	kube          kubeFlags
	watch, owners bool
	allNamespaces bool
	output        string
	limit         int
}

func newHistoryCommand() *cobra.Command {
	var c historyCommand
	cmd := &cobra.Command{
		Use:   "history KIND/NAME",
		Short: "Show who changed which fields of an object in the last minutes",
		Long: `Show each recent change of an object: who made it, when, and to which fields.

The versions come from the API server, which holds them for 5 to 10 minutes, so
nothing has to be set up beforehand. The object may have been deleted since.
Nothing is written, and a Secret's values are never shown. kubectl's other
connection flags, such as --as and --server, work too.`,
		Example: `  truce history deploy/web -n shop
  truce history deploy/web -A --watch
  truce history deploy/web --owners`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, args []string) error { return safe.Error(c.run(cmd, args)) },
	}
	flags := cmd.Flags()
	flags.BoolVarP(&c.watch, "watch", "w", false, "go on to show changes as they happen")
	flags.BoolVar(&c.owners, "owners", false, "show who owns each field now, instead of the changes")
	flags.BoolVarP(&c.allNamespaces, "all-namespaces", "A", false, "find the object in whichever namespace has it")
	flags.StringVarP(&c.output, "output", "o", "text", "print `FORMAT`: text, or json with one object to a line")
	flags.IntVar(&c.limit, "limit", 50, "go back at most `N` changes")
	c.kube = addKubeFlags(flags)
	cmd.MarkFlagsMutuallyExclusive("watch", "owners")
	return cmd
}

func (c *historyCommand) run(cmd *cobra.Command, args []string) error {
	asJSON, err := wantsJSON(c.output)
	if err != nil {
		return err
	}
	if c.limit < 0 || c.limit > maxHistory {
		return fmt.Errorf("--limit must be from 0 to %d", maxHistory)
	}
	source, err := c.source(cmd.Context(), args)
	if err != nil {
		return err
	}
	out := &historyPrinter{screen: newScreen(cmd.OutOrStdout()), asJSON: asJSON}
	if c.owners {
		return showOwners(cmd.Context(), out, source)
	}

	log, err := source.Walk(cmd.Context(), c.limit)
	if err != nil {
		return err
	}
	title := objectTitle(logscan.Object{Resource: source.Resource.GroupResource().String(), Namespace: source.Namespace, Name: source.Name})
	if log.Current == nil && log.End != history.Limit && len(log.Steps) == 0 && !c.watch {
		return fmt.Errorf("%s was not found, nor a recent trace of it", title)
	}
	if err := out.log(title, log); err != nil || !c.watch {
		return err
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "Watching for changes. Press Ctrl-C to stop.")
	return source.Watch(cmd.Context(), log, out.step)
}

// source reads KIND/NAME, or KIND NAME as kubectl also does.
func (c *historyCommand) source(ctx context.Context, args []string) (history.Source, error) {
	parts := strings.Split(strings.Join(args, "/"), "/")
	if len(parts) != 2 || parts[0] == "" || parts[1] == "" {
		return history.Source{}, errors.New("name one object as KIND/NAME, such as deploy/web")
	}
	conn, err := c.kube.connect(0)
	if err != nil {
		return history.Source{}, err
	}
	mapping, err := history.Resolve(conn.mapper, parts[0])
	if err != nil {
		return history.Source{}, err
	}
	source := history.Source{Client: conn.client, Resource: mapping.Resource, Name: parts[1]}
	switch {
	case mapping.Scope.Name() != meta.RESTScopeNameNamespace:
	case c.allNamespaces:
		source.Namespace, err = onlyNamespace(ctx, source)
	default:
		source.Namespace = conn.namespace
	}
	return source, err
}

func onlyNamespace(ctx context.Context, source history.Source) (string, error) {
	namespaces, err := source.Namespaces(ctx)
	switch title := source.Resource.GroupResource().String() + "/" + source.Name; {
	case err != nil:
		return "", err
	case len(namespaces) == 0:
		return "", fmt.Errorf("no namespace has %s: if it was deleted, name its namespace with -n", title)
	case len(namespaces) > 1:
		return "", fmt.Errorf("%s is in each of %s: choose one with -n", title, diagnose.Few(namespaces))
	}
	return namespaces[0], nil
}

func showOwners(ctx context.Context, out *historyPrinter, source history.Source) error {
	obj, err := source.Get(ctx)
	if err != nil {
		return err
	}
	fields, err := history.Owners(obj)
	if err != nil {
		return err
	}
	return out.owners(fields)
}
