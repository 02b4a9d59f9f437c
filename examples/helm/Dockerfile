# From the repository's root:
#   docker build -f examples/helm/Dockerfile --target base -t truce-helm-operator .
#   docker build -f examples/helm/Dockerfile -t gateway-operator .
FROM golang:1.26 AS build
WORKDIR /src
# The whole checkout, as go.work joins the command to the library.
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 go build -trimpath -o /out/usr/local/bin/truce ./cmd/truce \
 && ln -s truce /out/usr/local/bin/helm-operator \
 && mkdir -p /out/opt/helm

# The user, folder and entry point of operator-sdk's helm-operator image.
FROM gcr.io/distroless/static-debian12 AS base
COPY --from=build /out/usr/local/bin/ /usr/local/bin/
COPY --from=build --chown=1001:0 /out/opt/helm /opt/helm
ENV HOME=/opt/helm
USER 1001
WORKDIR /opt/helm
ENTRYPOINT ["/usr/local/bin/helm-operator", "run", "--watches-file=./watches.yaml"]

# All that an operator's own Dockerfile needs.
FROM base
COPY examples/helm/watches.yaml /opt/helm/watches.yaml
COPY examples/helm/chart /opt/helm/chart
