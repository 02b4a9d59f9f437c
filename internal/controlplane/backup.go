package controlplane

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// Backup copies etcd's data, in place of an earlier backup. It restarts etcd and the API server.
func (cp *ControlPlane) Backup(ctx context.Context) error {
	return cp.replaceFolder(ctx, "backup", "data")
}

// Restore puts the last backup in place of etcd's data, and restarts etcd and the API
// server. The revision is not bumped, so resource versions go back and are used again.
func (cp *ControlPlane) Restore(ctx context.Context) error {
	if _, err := os.Stat(filepath.Join(cp.dir, "backup")); err != nil {
		return fmt.Errorf("restore etcd: there is no backup: %w", err)
	}
	return cp.replaceFolder(ctx, "data", "backup")
}

func (cp *ControlPlane) replaceFolder(ctx context.Context, name, with string) error {
	return cp.withoutAPIServer(ctx, func() error {
		store, target := cp.env.ControlPlane.Etcd, filepath.Join(cp.dir, name)
		if err := store.Stop(); err != nil {
			return fmt.Errorf("stop etcd: %w", err)
		}
		if err := os.RemoveAll(target); err != nil {
			return err
		}
		if err := os.CopyFS(target, os.DirFS(filepath.Join(cp.dir, with))); err != nil {
			return fmt.Errorf("copy etcd's data: %w", err)
		}
		if err := store.Start(); err != nil {
			return cp.explain(fmt.Errorf("start etcd again: %w", err), etcd)
		}
		return nil
	})
}
