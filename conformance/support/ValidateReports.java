import com.pixelmed.dicom.AttributeList;
import com.pixelmed.validate.DicomSRValidator;

/** Gives PixelMed's validator many reports. Its own command takes one, and is slow to start. */
class ValidateReports {
    public static void main(String[] paths) throws Exception {
        DicomSRValidator validator = new DicomSRValidator();
        for (String path : paths) {
            AttributeList report = new AttributeList();
            report.read(path);
            System.out.println(validator.validate(report));
        }
    }
}
