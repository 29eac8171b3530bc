// A test tool that reaches Comitia through Gitaly's own Go client, dialled for fetching.
//
//	driver ssh ... COMMAND        stands in for ssh, as gitlab-shell does for sshd
//	driver http                   serves smart HTTP fetches on a port that it prints, as Workhorse does
//
// The environment gives GITALY_ADDRESS, GITALY_TOKEN, and GITALY_CONFIG with options that spaces separate.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path"
	"strings"

	"github.com/sirupsen/logrus"
	gitalyauth "gitlab.com/gitlab-org/gitaly/v16/auth"
	"gitlab.com/gitlab-org/gitaly/v16/client"
	"gitlab.com/gitlab-org/gitaly/v16/proto/go/gitalypb"
	"google.golang.org/grpc"
)

var (
	registry = client.NewSidechannelRegistry(logrus.New())
	config   = strings.Fields(os.Getenv("GITALY_CONFIG"))
)

func main() {
	token := grpc.WithPerRPCCredentials(gitalyauth.RPCCredentialsV2(os.Getenv("GITALY_TOKEN")))
	conn, err := client.DialSidechannel(context.Background(), os.Getenv("GITALY_ADDRESS"), registry, []grpc.DialOption{token})
	if err != nil {
		log.Fatal(err)
	}
	if os.Args[1] == "http" {
		log.Fatal(serveHTTP(conn))
	}
	code, err := runCommand(conn, os.Args[len(os.Args)-1])
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(int(code))
}

func repositoryAt(urlPath string) *gitalypb.Repository {
	return &gitalypb.Repository{StorageName: "default", RelativePath: strings.Trim(urlPath, "'/")}
}

func runCommand(conn *grpc.ClientConn, command string) (int32, error) {
	ctx := context.Background()
	service, urlPath, _ := strings.Cut(command, " ")
	if service == "git-receive-pack" {
		request := &gitalypb.SSHReceivePackRequest{Repository: repositoryAt(urlPath), GlId: "user-7", GitConfigOptions: config}
		return client.ReceivePack(ctx, conn, os.Stdin, os.Stdout, os.Stderr, request)
	}
	return client.UploadPackWithSidechannel(ctx, conn, registry, os.Stdin, os.Stdout, os.Stderr,
		&gitalypb.SSHUploadPackWithSidechannelRequest{
			Repository:       repositoryAt(urlPath),
			GitConfigOptions: config,
			GitProtocol:      os.Getenv("GIT_PROTOCOL"),
		})
}

// All requests share the one connection.
func serveHTTP(conn *grpc.ClientConn) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	go func() {
		// It ends with the test that started it.
		io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	service := gitalypb.NewSmartHTTPServiceClient(conn)
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle := infoRefs
		if r.Method == http.MethodPost {
			handle = uploadPack
		}
		if err := handle(service, w, r); err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
		}
	}))
}

func infoRefs(service gitalypb.SmartHTTPServiceClient, w http.ResponseWriter, r *http.Request) error {
	stream, err := service.InfoRefsUploadPack(r.Context(), &gitalypb.InfoRefsRequest{
		Repository:       repositoryAt(strings.TrimSuffix(r.URL.Path, "/info/refs")),
		GitConfigOptions: config,
		GitProtocol:      r.Header.Get("Git-Protocol"),
	})
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-git-upload-pack-advertisement")
	for {
		response, err := stream.Recv()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		w.Write(response.Data)
	}
}

func uploadPack(service gitalypb.SmartHTTPServiceClient, w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/x-git-upload-pack-result")
	ctx, waiter := registry.Register(r.Context(), func(channel client.SidechannelConn) error {
		if _, err := io.Copy(channel, r.Body); err != nil {
			return err
		}
		if err := channel.CloseWrite(); err != nil {
			return err
		}
		_, err := io.Copy(w, channel)
		return err
	})
	_, err := service.PostUploadPackWithSidechannel(ctx, &gitalypb.PostUploadPackWithSidechannelRequest{
		Repository:       repositoryAt(path.Dir(r.URL.Path)),
		GitConfigOptions: config,
		GitProtocol:      r.Header.Get("Git-Protocol"),
	})
	return errors.Join(err, waiter.Close())
}
