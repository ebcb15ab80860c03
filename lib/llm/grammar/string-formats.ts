/** The values of `format` that are enforced. Each pattern matches only valid values, and all the everyday ones. */

const LEAP_YEAR = String.raw`\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00`;
const MONTH_AND_DAY = String.raw`(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31`;
const DATE = String.raw`(\d{4}-(${MONTH_AND_DAY})|(${LEAP_YEAR})-02-29)`;
const HOUR_AND_MINUTE = String.raw`([01]\d|2[0-3]):[0-5]\d`;
const TIME = String.raw`${HOUR_AND_MINUTE}:[0-5]\d(\.\d{1,9})?(Z|[+-]${HOUR_AND_MINUTE})`;
const PERIOD = String.raw`(?=\d|T)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+S)?)?`;

const OCTET = String.raw`(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`;
const HEX = "[0-9a-fA-F]";
const GROUP = `${HEX}{1,4}`;
const GROUPS = `(${GROUP}(:${GROUP}){0,2})?`;
const LABEL = "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*";
const SHORT_LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,22}[a-zA-Z0-9])?";
const MAILBOX = "[\\w+'-]+";
const IN_PATH = `([\\w.~!$&'()*+,;=:@/?-]|%${HEX}{2})*`;

export const STRING_FORMATS: ReadonlyMap<string, string> = new Map(
  Object.entries({
    date: DATE,
    time: TIME,
    "date-time": `${DATE}T${TIME}`,
    duration: String.raw`P(\d+W|${PERIOD})`,
    email: String.raw`${MAILBOX}(\.${MAILBOX})*@(${LABEL}\.)+[a-zA-Z]{2,}`,
    hostname: String.raw`${SHORT_LABEL}(\.${SHORT_LABEL}){0,4}`,
    ipv4: String.raw`${OCTET}(\.${OCTET}){3}`,
    ipv6: `${GROUP}(:${GROUP}){7}|${GROUPS}::${GROUPS}`,
    uri: String.raw`[a-z][a-z0-9+.-]*://(${LABEL}\.)*(?=[a-zA-Z])${LABEL}(:\d{1,4})?([/?]${IN_PATH})?(#${IN_PATH})?`,
    uuid: `${HEX}{8}(-${HEX}{4}){3}-${HEX}{12}`,
  }).map(([name, pattern]) => [name, `^(${pattern})$`]),
);
