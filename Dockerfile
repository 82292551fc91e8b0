# Not run: no test builds this image.
#
#   docker build --build-arg VERSION=$(scripts/version) -t mongoroute .
#   docker run -p 127.0.0.1:27017:27017 mongoroute --upstream 'mongodb://a,b,c/?replicaSet=rs0' --listen :27017
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=0.0.0+unknown
RUN GOOS=$TARGETOS GOARCH=$TARGETARCH make install VERSION="$VERSION" PREFIX=/out

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/mongoroute /usr/bin/mongoroute
USER 65532:65532
EXPOSE 27017 9217
ENTRYPOINT ["/usr/bin/mongoroute"]
