import { z } from 'zod';
import { openApiDocument } from '../openapi.js';
import { type Route, route } from '../route.js';

/**
 * The route that serves the OpenAPI document. The route table is passed as a function, since this route is part of it.
 */
export function descriptionRoutes(topics: () => Record<string, Route[]>): Route[] {
  let document: object | undefined;
  return [
    route({
      name: 'openApi',
      method: 'GET',
      path: '/openapi.json',
      summary: 'Describe this API in OpenAPI 3.1',
      access: 'none',
      answer: z.looseObject({}),
      async handle({ baseUrl }) {
        document ??= openApiDocument(topics());
        return { ...document, servers: [{ url: baseUrl }] };
      },
    }),
  ];
}
