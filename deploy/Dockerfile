# At the top of a clone: docker build -f deploy/Dockerfile -t comitia .

FROM node:24-bookworm-slim AS build
WORKDIR /source
COPY . .
# What the package ships, with the dependencies at their locked versions.
RUN npm pack \
  && mkdir /app \
  && tar -xzf comitia-*.tgz -C /app --strip-components=1 \
  && cp package-lock.json /app \
  && npm ci --prefix /app --omit=dev --ignore-scripts

FROM node:24-bookworm-slim
RUN apt-get update \
  && apt-get install -y --no-install-recommends ca-certificates git tini \
  && rm -rf /var/lib/apt/lists/* \
  && install -d -o node -g node /var/lib/comitia
COPY --from=build /app /app
RUN ln -s /app/dist/cli/main.js /usr/local/bin/comitia
USER node
WORKDIR /var/lib/comitia
VOLUME /var/lib/comitia
EXPOSE 7400
# Node as process 1 would not collect the orphans of a Git that was killed.
ENTRYPOINT ["tini", "--", "comitia"]
CMD ["up", "--listen", "0.0.0.0:7400"]
