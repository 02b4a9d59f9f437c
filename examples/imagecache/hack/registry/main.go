// This registry is for trying the image cache. It keeps everything in memory, asks
// for no credentials, and starts with one small image that cannot be run.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func main() {
	address := flag.String("address", "127.0.0.1:5000", "listen at `host:port`")
	flag.Parse()
	fmt.Fprintln(os.Stderr, "registry:", serve(*address))
	os.Exit(1)
}

func serve(address string) error {
	tag, err := name.NewTag(address+"/demo/app:v1", name.Insecure)
	if err != nil {
		return err
	}
	image, err := random.Image(1024, 1)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address) //nolint:noctx // It listens until the process ends.
	if err != nil {
		return err
	}
	server := &http.Server{Handler: registry.New(registry.Logger(log.New(io.Discard, "", 0))), ReadHeaderTimeout: time.Minute}
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	if err := remote.Write(tag, image); err != nil {
		return errors.Join(err, server.Close())
	}
	fmt.Println("Serving", tag)
	return <-stopped
}
